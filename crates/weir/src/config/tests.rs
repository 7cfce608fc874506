use std::time::Duration;

use super::*;

fn loaded(file: &[u8], variables: &[(&str, &str)], flags: Serve) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("weir.toml");
    std::fs::write(&path, file).unwrap();
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    layers::layer(Serve { config: Some(path), ..flags }, variables)
        .map_err(|error| format!("{error:#}"))
}

#[test]
fn each_layer_overrides_the_one_before() {
    let file = "\u{feff}listen = '127.0.0.1:1'\r\nadmin = '127.0.0.1:1'\r\ndata = 'file'\r\n\
                [batch.events]\r\nmax_size = 'off'";
    let variables = [
        ("WEIR_LISTEN", "127.0.0.1:2"),
        ("WEIR_ADMIN", "127.0.0.1:2"),
        ("WEIR_CAPTURE_TRUSTED_PROXIES", "10.0.0.0/8, ::1"),
        ("WEIR_PORT_8000_TCP", "tcp://10.0.0.1:8000"),
    ];
    let flags = Serve { listen: Some("127.0.0.1:3".into()), ..Serve::default() };
    let config = loaded(file.as_bytes(), &variables, flags).unwrap();
    assert_eq!(
        (config.data.to_str(), config.admin.port(), config.listen.port()),
        (Some("file"), 2, 3)
    );
    assert_eq!(config.shutdown_timeout.0, Duration::from_secs(10));
    assert_eq!(config.capture.trusted_proxies.len(), 2);
    assert_eq!(config.batch.events.limits().bytes, None);
    assert_eq!(config.batch.historical.limits().bytes, Some(32 << 20));
}

#[test]
fn an_error_names_the_setting_and_never_a_secret() {
    for (file, variable, message) in [
        ("[capture]\nmax_bodi = '1MiB'", None, "no setting `capture.max_bodi`"),
        ("capture.max_body = 20", None, "`capture.max_body` is wrong: it needs a unit"),
        ("capture.max_body = '1TB'", None, "`capture.max_body` is wrong: the most is 512"),
        ("\n\nadmin_token = hunter2", None, "weir.toml: line 3: "),
        ("admin_token = 'hunter2 x'", None, "`admin_token` is wrong"),
        ("", Some(("WEIR_QUERY_TIMEOUT", "10")), "`query.timeout` is wrong: it needs a unit"),
        ("", Some(("WEIR_QUERY_TIMEOUTS", "10s")), "WEIR_QUERY_TIMEOUTS: there is no such"),
        ("", Some(("WEIR_LISTEN", "8000")), "`listen` is wrong"),
    ] {
        let error = loaded(file.as_bytes(), variable.as_slice(), Serve::default()).err().unwrap();
        assert!(error.contains(message) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn the_manual_shows_the_real_defaults() {
    assert!(include_str!("../../../../docs/configuration.md").contains(layers::DEFAULTS));
}
