use super::*;
use crate::DedupKey;

const EVENT: Event = Event {
    received_at: Timestamp(5),
    project: "shop",
    key_name: "web",
    dedup_key: DedupKey(7),
    timestamp: Timestamp(5),
    client_timestamp: Some(Timestamp(5)),
    name: "paid",
    distinct_id: "7",
    ..Event::BLANK
};

fn at_ten(scope: Scope) -> Erasures {
    let (id, project, at) = (String::new(), "shop".into(), Timestamp(10));
    let mut erasures = Erasures::default();
    erasures.add(&Order {
        id,
        project,
        at,
        scope,
        dated_ahead: BTreeMap::new(),
        repeats: 0,
        stage: Stage::Done,
        removed: Removed::default(),
    });
    erasures
}

fn persons() -> Erasures {
    at_ten(Scope::Persons(
        ["7", "ann", "zoë@example.com", "properties"]
            .map(|it| derived_person_id("shop", it))
            .into(),
    ))
}

#[test]
fn an_erasure_covers_the_past_and_imports_of_it_and_spares_who_returns() {
    let (later, erasures) = (Event { received_at: Timestamp(11), ..EVENT }, persons());
    let new = Event { timestamp: Timestamp(11), ..later };
    for (event, is_historical, expected) in [
        (EVENT, false, true),
        (Event { project: "blog", ..EVENT }, false, false),
        (Event { distinct_id: "77", ..EVENT }, false, false),
        (later, false, false),
        (later, true, true),
        (new, true, false),
        (Event { key_name: "import-1", ..new }, true, true),
        (Event { key_name: "import-1", received_at: Timestamp(12), ..new }, true, false),
    ] {
        assert_eq!(erasures.covers(&Record::Event(event), is_historical), expected, "{event:?}");
    }
}

#[test]
fn deleted_junk_may_be_imported_again() {
    let filter =
        Filter { name: Some("paid".into()), until: Some(Timestamp(6)), ..Filter::default() };
    let erasures = at_ten(Scope::Events { filter, span: None });
    let events = [
        EVENT,
        Event { name: "seen", ..EVENT },
        Event { timestamp: Timestamp(6), ..EVENT },
        Event { received_at: Timestamp(11), ..EVENT },
    ];
    assert_eq!(
        events.map(|it| erasures.covers(&Record::Event(it), true)),
        [true, false, false, false]
    );
}

#[test]
fn an_item_is_the_persons_if_it_names_an_id_however_broken_it_is() {
    let erasures = persons();
    for (original, expected) in [
        (r#"{"distinct_id": 7}"#, true),
        (r#"{"properties":{"$anon_distinct_id":"7"}}"#, true),
        (r#"{"distinct_id":"8","properties":{"items":7}}"#, false),
        (r#"{"distinct_id":"77"}"#, false),
        (r#"{"distinct_id":"8","product_id":7}"#, false),
        (r#"{"7":1,"properties":{}}"#, false),
        (r#"{"seen":{"zoë@example.com":1}}"#, true),
        (r#"[{"note":"zo\u00eb@example.com"}]"#, true),
        (r#"{"a":"unclosed, "userId":"zoë@example.com"#, true),
        (r#"{"event":"paid","customer":"ann"}"#, true),
        (r#"{"distinct_id":null,"customer":"ann"}"#, true),
        (r#"{"customer":"ann","distinct_id":"8"}"#, false),
        (r#"{"event":"paid","items":7}"#, false),
        (r#""{\"distinct_id\":\"7\"}""#, true),
        ("\"\"\"\\", false),
    ] {
        let [project, key_name, source, reason, detail] = ["shop", "web", "segment", "r", "d"];
        let (received_at, original) = (Timestamp(5), original.as_bytes());
        let item = Rejected {
            received_at,
            project,
            key_name,
            source,
            reason,
            detail,
            original,
            request: "",
        };
        assert_eq!(erasures.covers(&Record::Rejected(item), false), expected, "{item:?}");
        let request = serde_json::json!({"context": [r#"{"userId":"7"}"#, 0]}).to_string();
        assert!(erasures.covers(&Record::Rejected(Rejected { request: &request, ..item }), false));
    }
    assert!(erasures.is_named_in("blocked (zoë@example.com).") && !erasures.is_named_in("a bot"));
}
