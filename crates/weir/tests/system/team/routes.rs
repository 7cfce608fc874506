//! Every route, with every role and with another project's token.

use std::collections::BTreeSet;

use super::*;

/// Each route with its least role, and how far that must reach: `all` projects, the `named` one, or
/// `some`. Then whether the audit log must have it, and a body for the project `default`.
const ROUTES: &str = r#"
GET  /metrics                   viewer   all
GET  /api/me                    viewer   some
GET  /api/charts                viewer   some
GET  /api/alerts/data           viewer   some
POST /api/sign-out              viewer   some  -      {}
POST /api/sql                   viewer   named -      {"sql":"SELECT * FROM events"}
POST /api/trace                 viewer   named -      {"id":"ann","limit":9,"deep":true}
POST /api/tail                  viewer   named -      {}
POST /api/completeness          viewer   named -      {}
POST /api/persons/show          viewer   named -      {"distinct_id":"ann"}
POST /api/persons/find          viewer   named -      {"sought":{"value":"ann"}}
POST /api/plans/versions        viewer   named -      "default"
POST /api/export/plan           analyst  named -      {"table":"Events","is_feed":false}
POST /api/export/rows           analyst  named logged {"sql":"SELECT * FROM quarantine"}
POST /api/plans/infer           analyst  named -      {}
POST /api/plans/check           analyst  named -      {"plan":{"events":{}}}
POST /api/charts                analyst  named logged {"name":"a","change":"save","definition":"","replaces":true}
GET  /api/destinations          operator some
GET  /api/upstreams             operator some
GET  /api/overflow              operator some
GET  /api/fixes                 operator some
POST /api/projects              operator named logged {"change":"force_overflow","sender":"bot"}
POST /api/projects              operator all   logged {"change":"block","networks":["192.0.2.1/32"]}
POST /api/projects              admin    named logged {"change":"revoke_key","key":"spare"}
POST /api/projects              admin    named logged {"change":"set_group_type","name":"company"}
POST /api/projects              admin    all   logged {"change":"create","key":"other"}
POST /api/rules/try             operator named -      {"rules":[]}
POST /api/quarantine/replay     operator named logged {"items":[],"is_dry_run":false}
POST /api/persons/split         operator named logged {"distinct_id":"ann"}
POST /api/windows/recompute     operator named logged {}
POST /api/catalog/forget        operator named logged {"prefix":"none"}
POST /api/destinations/change   operator named logged {"name":"lake","change":"pause"}
POST /api/destinations/test     operator named -      {"name":"lake"}
POST /api/destinations/failures operator named -      {"name":"lake","limit":1}
GET  /api/status                operator all
GET  /api/history               operator all
GET  /api/doctor                operator all
GET  /api/alerts                operator all
GET  /api/blocked               operator all
GET  /api/setup                 operator all
POST /api/alerts/check          operator all   -      {}
POST /api/alerts/test           operator all   logged {}
POST /api/alerts/mute           operator all   logged {"id":"none"}
POST /api/nodes/forget          operator all   logged "none"
POST /api/audit                 operator all   logged {}
POST /api/persons/check         operator all   -      {}
POST /api/persons/rebuild       operator all   logged {}
POST /api/catalog/rebuild       operator all   logged {}
POST /api/import                operator all   -      {}
POST /api/import/state          operator all   -      {}
POST /api/import/persons        operator all   logged {"persons":[]}
GET  /api/keys                  admin    some
GET  /api/tokens                admin    some
GET  /api/people                admin    some
POST /api/audit-log             admin    named -      {"limit":999}
POST /api/persons/find          admin    named -      {"sought":{"value":"ann"},"is_thorough":true}
POST /api/persons/export        admin    named logged {"distinct_id":"ann"}
POST /api/erasures              admin    named logged {"what":{"persons":["nobody"]},"is_dry_run":false}
POST /api/erasures              admin    all   logged {"what":{"list":[]},"is_dry_run":false}
POST /api/fixes                 admin    named logged {"condition":"false","rules":[],"is_dry_run":false}
GET  /api/erasures              admin    all
GET  /api/projects              admin    all
POST /api/people                admin    all   logged {"change":"revoke_token","name":"none"}
POST /api/fixes/undo            admin    all   logged {"id":9}
POST /api/setup                 admin    all   logged {}
POST /api/transform             admin    all   logged {}
POST /api/destinations          admin    all   logged {}
POST /api/backup                admin    all   logged {}
POST /api/bucket/rescue         admin    all   logged {}
POST /api/reference/load        admin    all   logged {}
POST /api/reference/persons     admin    all   logged {}
POST /api/reference/remove      admin    all   logged {}
GET  /api/sign-in               anyone   some
POST /api/sign-in/start         anyone   some  -      {}
POST /api/sign-in/finish        anyone   some  -      {"code":"a","nonce":"b","verifier":"c"}
"#;
const FOR_READ_TOKENS: [&str; 3] = ["/api/sql", "/api/export/plan", "/api/export/rows"];

struct Route {
    method: &'static str,
    path: &'static str,
    /// `None` if it takes no token.
    rank: Option<usize>,
    reach: &'static str,
    is_logged: bool,
    body: Value,
}

fn routes() -> Vec<Route> {
    let route = |line: &'static str| {
        let words = Vec::from_iter(line.split_whitespace());
        let body =
            words.get(5..).map_or(Value::Null, |it| serde_json::from_str(&it.join(" ")).unwrap());
        let rank = ROLES.iter().position(|it| *it == words[2]);
        assert!(rank.is_some() || words[2] == "anyone", "{line}");
        let is_logged = words.get(4) == Some(&"logged");
        Route { method: words[0], path: words[1], rank, reach: words[3], is_logged, body }
    };
    ROUTES.trim().lines().map(route).collect()
}

impl Route {
    /// The status, and the text of any answer that ends.
    fn call(&self, weir: &Weir, token: &str, project: Option<&str>) -> (u16, String) {
        let mut body = self.body.clone();
        match &mut body {
            Value::Object(members) => _ = members.insert("project".into(), project.into()),
            _ if self.path == "/api/plans/versions" => body = project.into(),
            _ => {}
        }
        let (url, bearer) = (format!("{}{}", weir.admin_url, self.path), format!("Bearer {token}"));
        let headers = [("authorization", &*bearer), ("content-type", "application/json")];
        let agent = ureq::Agent::from(
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build(),
        );
        let request = headers
            .iter()
            .fold(ureq::http::Request::builder(), |it, (name, value)| it.header(*name, *value));
        let request = request.method(self.method).uri(url);
        let answer = match self.method {
            "GET" => agent.run(request.body(()).unwrap()),
            _ => agent.run(request.body(body.to_string()).unwrap()),
        };
        let (head, mut body) = answer.unwrap().into_parts();
        let ends = self.path != "/api/tail" || head.status != 200;
        let bytes = if ends {
            body.with_config().limit(u64::MAX).read_to_vec().unwrap()
        } else {
            Vec::new()
        };
        (head.status.as_u16(), String::from_utf8_lossy(&bytes).into())
    }
}

fn fill_with_secrets(weir: &Weir) {
    let lake = format!("delta+file://{}", weir.path("secret"));
    for command in [
        &["project", "add-key", "spare", "--key", "secret"][..],
        &["token", "create", "secret"],
        &["token", "create", "secret-person", "--role", "viewer"],
        &["overflow", "force", "secret"],
        &["destination", "add", "lake", &lake],
        &["upstream", "set", "segment", &format!("{}/secret", weir.url), "--no-forward"],
        &["alerts", "add", "secret", "SELECT event FROM events"],
    ] {
        weir.cli(&[command, &["--project", "default"]].concat());
    }
    weir.run(&["alerts", "check"]);
    let chart = json!({"name": "secret", "change": "save", "definition": ""});
    let save =
        Route { body: chart, ..routes().into_iter().rfind(|it| it.path == "/api/charts").unwrap() };
    assert_eq!(save.call(weir, TOKEN, Some("default")).0, 200);
}

#[test]
fn every_route_takes_its_role_and_shows_no_other_project() {
    check_routes(Weir::new());
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn every_route_takes_its_role_in_a_cluster_too() {
    check_routes(Weir::in_cluster());
}

fn check_routes(weir: Weir) {
    let (weir, routes) = (with_two_projects(weir), routes());
    let api = weir.admin("/openapi.json").json();
    let described = api["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |it| (it.to_uppercase(), path.clone()))
    });
    let listed = routes.iter().map(|it| (it.method.to_owned(), it.path.to_owned()));
    assert_eq!(
        BTreeSet::from_iter(described),
        BTreeSet::from_iter(listed),
        "each route needs an entry"
    );

    fill_with_secrets(&weir);
    let expired = token(&weir, "expired", "admin", &["--expires", "3s"]);
    let everywhere = ROLES.map(|role| token(&weir, &format!("{role}-of-all"), role, &[]));
    let in_default =
        ROLES.map(|role| token(&weir, &format!("own-{role}"), role, &["--project", "default"]));
    let stranger = token(&weir, "stranger", "admin", &["--projects", "blog"]);
    let reader = weir.cli(&["token", "create", "bi", "--project", "default"]);
    until("it expires", || (!run_as(&weir, &expired, &["status"]).status.success()).then_some(()));

    for route @ Route { method, path, rank, reach, .. } in &routes {
        let check = |who: &str, token: &str, expected: Option<u16>| {
            let (status, text) = route.call(&weir, token, Some("default"));
            let refusal = Some(status).filter(|it| [401, 403].contains(it));
            assert_eq!(
                refusal,
                expected.filter(|_| rank.is_some()),
                "{who}: {method} {path} {}: {text}",
                route.body
            );
            text
        };
        check("nobody", "", Some(401));
        check("expired", &expired, Some(401));
        check("read token", reader.trim(), Some(401).filter(|_| !FOR_READ_TOKENS.contains(path)));
        for (at, role) in ROLES.iter().enumerate() {
            let is_too_low = Some(at) < *rank;
            check(role, &in_default[at], (is_too_low || *reach == "all").then_some(403));
            // The admin token is tried by every other test, and some of these take a while.
            if at < ROLES.len() - 1 || *rank == Some(at) {
                check(role, &everywhere[at], is_too_low.then_some(403));
            }
        }
        let mut texts = vec![check("stranger", &stranger, Some(403).filter(|_| *reach != "some"))];
        if *reach == "named" {
            let (status, text) = route.call(&weir, &stranger, None);
            assert!(![401, 403].contains(&status), "{path}: {text}");
            texts.push(text);
        }
        assert!(!texts.concat().contains("secret"), "{method} {path}: {texts:?}");

        if let Some(rank) = rank.filter(|_| *method == "POST") {
            let count = || {
                weir.cli(&[
                    "audit-log",
                    "--who",
                    &format!("{}-of-all", ROLES[rank]),
                    "--limit",
                    "999",
                ])
            };
            let before = count();
            route.call(&weir, &everywhere[rank], Some("default"));
            assert_eq!(count() != before, route.is_logged, "{path} in the audit log");
        }
    }
}

#[test]
fn a_token_for_one_project_cannot_reach_another_by_the_way_it_writes_a_request() {
    let weir = with_two_projects(Weir::new());
    let stranger = token(&weir, "stranger", "admin", &["--projects", "blog"]);
    let headers =
        [("authorization", &*format!("Bearer {stranger}")), ("content-type", "application/json")];
    let post = |path: &str, body: &str| {
        request("POST", &format!("{}{path}", weir.admin_url), &headers, body.as_bytes()).unwrap()
    };
    for body in [
        r#"{"project":"default","project":"blog","distinct_id":"ann"}"#,
        r#"{"project":"blog","project":"default","distinct_id":"ann"}"#,
        r#"{"pr\u006fject":"default","distinct_id":"ann"}"#,
        r#"["default","ann"]"#,
    ] {
        let answer = post("/api/persons/show", body);
        assert!(answer.status >= 400 && !answer.text.contains("secret"), "{body}: {}", answer.text);
    }
    let [item] = &weir.sql("SELECT * FROM quarantine")[..] else { panic!("one item") };
    let theirs = json!({"id": item["id"], "received_at": item["received_at"], "key_name": "default",
        "source": "posthog_v0", "original": hex::encode(event("mine", "")), "is_corrected": true});
    let replay = json!({"project": "blog", "items": [theirs], "is_dry_run": false});
    assert_eq!(post("/api/quarantine/replay", &replay.to_string()).status, 404);
    assert_eq!(weir.accounts(), [2, 0, 1, 0]);
    assert_failed(
        run_as(&weir, &stranger, &["sql", "SELECT 1", "--dialect", "clickhouse"]),
        "only an admin of all projects",
    );
    assert_failed(run_as(&weir, &stranger, &["project", "revoke-key", KEY]), "no such key");

    let both = token(&weir, "both", "viewer", &["--projects", "blog,default"]);
    assert_failed(run_as(&weir, &both, &["sql", "SELECT 1"]), "choose one of the token's projects");
    let output = run_as(
        &weir,
        &both,
        &["sql", "SELECT event FROM events", "--project", "blog", "--format", "csv"],
    );
    assert_eq!(output.stdout, b"event\npost\n");
    weir.assert_fails(&["token", "create", "both", "--role", "admin"], "is taken");
    weir.assert_fails(
        &["token", "create", "typo", "--role", "admin", "--projects", "blgo"],
        "no project",
    );
    weir.cli(&["token", "revoke", "both"]);
    assert_failed(
        run_as(&weir, &both, &["sql", "SELECT 1", "--project", "blog"]),
        "missing or wrong",
    );
}

#[test]
fn an_admin_of_one_project_cannot_take_over_the_key_of_another() {
    let weir = with_two_projects(Weir::new());
    let dana = token(&weir, "dana", "admin", &["--project", "blog"]);
    let take = ["project", "add-key", "taken", "--key", KEY, "--project", "blog"];
    assert_failed(run_as(&weir, &dana, &take), "all projects");
    weir.cli(&["project", "revoke-key", KEY, "--project", "default"]);
    assert_failed(run_as(&weir, &dana, &take), "all projects");
    weir.cli(&take);
}
