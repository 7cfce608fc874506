//! All that is held on one person: what an erasure would remove.

use anyhow::{Result, ensure};
use serde_json::value::RawValue;
use weir_api_types::Held;
use weir_core::derived_person_id;
use weir_identity::Person;

use super::Privacy;
use super::holdings::Items;

type Row = Vec<Box<RawValue>>;

impl Privacy {
    pub async fn export<F: Future<Output = Result<()>>>(
        &self,
        project: &str,
        id: &str,
        send: impl Fn(Held) -> F,
    ) -> Result<()> {
        let person = self.persons.project(project).show(id).await?;
        let derived = person.as_ref().map_or(derived_person_id(project, id), |it| it.person_id);
        let person_id = self.erasures.load().person_id(derived);
        let linked = person.iter().flat_map(|it| &it.ids).map(|it| it.distinct_id.clone());
        let (ids, mut lines) = (Vec::from_iter(linked.chain([id.into()])), 0);
        if let Some(person) = person {
            send(Held::Person(Person { person_id, ..person })).await?;
            lines += 1;
        }
        let query = format!("SELECT * FROM events WHERE person_id = '{person_id}'");
        let mut answer = self.sql.run(query, Some(project));
        while let Some(rows) = answer.next::<Row>().await? {
            for row in rows {
                send(Held::Event(object(&answer.columns, &row)?)).await?;
                lines += 1;
            }
        }
        let items = Items::of(project, ids.iter());
        let query =
            "SELECT source, original, id, received_at, key_name, reason, detail FROM quarantine";
        let mut answer = self.sql.run(query.into(), Some(project));
        while let Some(rows) = answer.next::<Row>().await? {
            for row in rows {
                let text = |at: usize| serde_json::from_str::<String>(row[at].get());
                if items.has(&text(0)?, &text(1)?) {
                    send(Held::QuarantineItem(object(&answer.columns, &row)?)).await?;
                    lines += 1;
                }
            }
        }
        ensure!(lines > 0, "nothing is held on the id {id:?}. Check its spelling and the project");
        send(Held::End(lines)).await
    }
}

/// A row as an object on one line. `properties` is JSON in it, and keeps its numbers' spelling.
fn object(columns: &[String], row: &Row) -> Result<Box<RawValue>> {
    let member = |(name, value): (&String, &RawValue)| {
        let value = match name.as_str() {
            "properties" => serde_json::from_str::<String>(value.get())?.replace(['\n', '\r'], " "),
            _ => value.get().into(),
        };
        Ok(format!("\"{name}\":{value}"))
    };
    let members = columns.iter().zip(row.iter().map(AsRef::as_ref)).map(member);
    Ok(RawValue::from_string(format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(",")))?)
}
