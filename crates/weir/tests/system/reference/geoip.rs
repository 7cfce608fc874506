//! A made-up database in MaxMind's format, which knows 203.0.113.0/24 alone.

use super::*;

const NODES: u32 = 24;

/// Short values only. Whole numbers get the widths that the metadata must have.
fn encode(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::String(text) => out.extend([&[2 << 5 | text.len() as u8], text.as_bytes()].concat()),
        Value::Number(it) if it.is_f64() => {
            out.extend([&[3 << 5 | 8][..], &it.as_f64().unwrap().to_be_bytes()].concat())
        }
        Value::Number(it) => {
            out.extend([&[6 << 5 | 4][..], &(it.as_u64().unwrap() as u32).to_be_bytes()].concat())
        }
        Value::Object(members) => {
            out.push(7 << 5 | members.len() as u8);
            for (name, value) in members {
                encode(&json!(name), out);
                match value.as_u64() {
                    Some(number) if name == "build_epoch" => out.extend([1, 9 - 7, number as u8]),
                    Some(number) if name != "node_count" => out.extend([5 << 5 | 1, number as u8]),
                    _ => encode(value, out),
                }
            }
        }
        Value::Array(elements) => {
            out.extend([elements.len() as u8, 11 - 7]);
            elements.iter().for_each(|it| encode(it, out));
        }
        _ => unreachable!(),
    }
}

fn database(record: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    for node in 0..NODES {
        let mut records = [NODES; 2];
        let bit = u32::from_be_bytes([203, 0, 113, 0]) >> (31 - node) & 1;
        records[bit as usize] = if node + 1 < NODES { node + 1 } else { NODES + 16 };
        out.extend(records.iter().flat_map(|it| it.to_be_bytes()));
    }
    out.extend([0; 16]);
    encode(record, &mut out);
    out.extend(b"\xab\xcd\xefMaxMind.com");
    let metadata = json!({
        "node_count": NODES, "record_size": 32, "ip_version": 4, "database_type": "Test-City", "languages": ["en"],
        "binary_format_major_version": 2, "binary_format_minor_version": 0, "build_epoch": 1, "description": {"en": "test"},
    });
    encode(&metadata, &mut out);
    out
}

#[test]
fn events_get_their_place_by_their_whole_address_unless_they_decline() {
    let weir = Weir::new().with("RULES_TRUNCATE_IPS", "true").started();
    for (file, message) in [
        (b"ip,country\n".to_vec(), "no sound MaxMind database"),
        (database(&json!({"country": 7})), "expected map"),
    ] {
        weir.write("city.mmdb", file);
        weir.assert_fails(&["reference", "geoip", "city.mmdb"], message);
    }
    let record = json!({
        "city": {"names": {"en": "Köln"}, "geoname_id": 1}, "country": {"iso_code": "DE"},
        "subdivisions": [{"iso_code": "NW"}], "location": {"latitude": 50.9},
    });
    weir.write("city.mmdb", database(&record));
    weir.cli(&["reference", "geoip", "city.mmdb"]);
    let addresses = ["203.0.113.9", "::ffff:203.0.113.9", "203.0.114.9", "2001:db8::1", "nowhere"];
    weir.send(&Vec::from_iter(
        (0..).zip(addresses).map(|(n, ip)| call(&format!("{n}"), "u", json!({"$ip": ip}))),
    ));
    weir.send(&[call("declines", "u", json!({"$ip": addresses[0], "$geoip_disable": true}))]);
    let events = Vec::from_iter(weir.events().iter().map(properties));
    let expected = json!({
        "$ip": "203.0.113.0", "$geoip_city_name": "Köln", "$geoip_subdivision_1_code": "NW",
        "$geoip_country_code": "DE", "$geoip_latitude": 50.9,
    });
    assert_eq!(events[..2], [expected.clone(), expected]);
    assert!(events.len() == 6 && events[2..].iter().all(|it| it["$geoip_country_code"].is_null()));
}
