//! What a test does with a running server, as its users would.

use std::process::Output;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Answer, PATIENCE, TOKEN, Weir, batch, pause_after, request, until};

impl Weir {
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn assert_fails(&self, arguments: &[&str], message: &str) {
        assert_failed(self.run(arguments), message);
    }

    /// Rows that the query does not order are sorted, or their order would change under load.
    #[track_caller]
    pub fn sql(&self, query: &str) -> Vec<Value> {
        let answer = self.cli(&["sql", query, "--format", "json"]);
        let mut lines = Vec::from_iter(answer.lines());
        if !query.contains("ORDER BY") {
            lines.sort_unstable();
        }
        lines.into_iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Answer {
        self.request("POST", path, &[], body)
    }

    pub fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Answer {
        request(method, &format!("{}{path}", self.url), headers, body.as_ref()).unwrap()
    }

    /// Sends items as one batch, which must be accepted.
    #[track_caller]
    pub fn send(&self, items: &[impl AsRef<[u8]>]) {
        // On a busy machine Kafka can miss two probes, and nothing is appended until it answers.
        let answer = until("Kafka answers", || {
            Some(self.post("/batch/", batch(items))).filter(|it| !it.text.contains("Kafka is away"))
        });
        assert_eq!(answer.status, 200, "{}", answer.text);
    }

    pub fn admin(&self, path: &str) -> Answer {
        let headers = [("authorization", &*format!("Bearer {TOKEN}"))];
        request("GET", &format!("{}{path}", self.admin_url), &headers, b"").unwrap()
    }

    pub fn status(&self) -> Value {
        self.admin("/api/status").json()
    }

    /// The value of the series whose line begins so.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        self.try_metric(series).unwrap_or_else(|| panic!("no {series}"))
    }

    pub fn try_metric(&self, series: &str) -> Option<f64> {
        let text = self.admin("/metrics").text;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.map(|value| value.parse().unwrap())
    }

    pub fn wait_for_problem(&self, words: &str) {
        until(words, || self.status()["problems"].to_string().contains(words).then_some(()));
    }

    pub fn refused(&self, reason: &str) -> u64 {
        self.status()["refused"][reason]["requests"].as_u64().unwrap_or(0)
    }

    /// Stored, duplicate, quarantined and unexplained, once nothing is pending.
    pub fn accounts(&self) -> [i64; 4] {
        let status = until("nothing is pending", || {
            Some(self.status())
                .filter(|it| it["health"] != "unknown" && it["accounting"]["pending"] == 0)
        });
        let term = |name: &str| status["accounting"][name].as_i64().unwrap();
        let outcomes = ["stored", "duplicate", "quarantined", "unexplained"].map(term);
        assert_eq!(
            term("accepted") - term("filtered") - term("erased"),
            outcomes.iter().sum::<i64>()
        );
        outcomes
    }

    pub fn erased(&self) -> i64 {
        self.accounts();
        self.status()["accounting"]["erased"].as_i64().unwrap()
    }

    #[track_caller]
    pub fn assert_clean_audit(&self) {
        let report: Value = serde_json::from_str(&self.cli(&["audit", "--json"])).unwrap();
        assert_eq!([&report["missing"], &report["unverifiable"]], [0, 0], "{report}");
    }

    /// Where commands run, for a command of another server.
    pub fn path(&self, name: &str) -> String {
        self.home.path().join(name).display().to_string()
    }

    /// All rows, once every accepted event is accounted for, in an order without ties.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        let [stored, _, _, unexplained] = self.accounts();
        let order = "event, distinct_id, properties, timestamp, uuid, project";
        let rows = self.sql(&format!("SELECT * FROM events ORDER BY {order}"));
        assert_eq!((rows.len() as i64, unexplained), (stored, 0));
        rows
    }

    /// Until a query gives these rows, each as a list of its values.
    #[track_caller]
    pub fn wait_for_rows(&self, query: &str, expected: Value) {
        let started = Instant::now();
        while self.values(query) != expected && started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(200).max(pause_after(started)));
        }
        assert_eq!(self.values(query), expected, "{query}");
    }

    #[track_caller]
    pub fn values(&self, query: &str) -> Value {
        let values = |row: &Value| Value::from_iter(row.as_object().unwrap().values().cloned());
        self.sql(query).iter().map(values).collect()
    }
}

#[track_caller]
pub fn assert_failed(output: Output, message: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && error.contains(message),
        "{}: {error}",
        output.status
    );
}
