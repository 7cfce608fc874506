//! What users ask, in the SQL of each system.
//!
//! No anonymous id has events in the workload, so ClickHouse gets the same answer by counting ids
//! as Weir does by resolving persons. `{order}` and `{person}` stand for an order and a person id.

pub struct Question {
    pub name: &'static str,
    /// Whether it reads single properties. Those make up the geometric means.
    pub names_a_property: bool,
    pub weir: &'static str,
    /// For both of ClickHouse's tables. `<a.b:Type>` stands for the value at a path.
    pub clickhouse: &'static str,
    /// For [`TYPED_EVENTS`] and [`TYPED_PERSONS`].
    pub duckdb: &'static str,
}

/// The columns that an engineer who knew these questions would type by hand.
pub const TYPED_EVENTS: &str = "SELECT uuid, event, distinct_id, person_id, timestamp,
    properties->>'utm_source' AS utm_source, properties->>'$pathname' AS pathname,
    properties->>'$browser' AS browser, properties->>'order_id' AS order_id,
    (properties->>'total')::float AS total, (properties->'$set'->>'seats')::int AS seats FROM events";
pub const TYPED_PERSONS: &str = "SELECT person_id, unnest(distinct_ids) AS distinct_id,
    coalesce(properties->>'plan', '') AS plan FROM persons";

pub const ALL: [Question; 12] = [
    Question {
        name: "events by day",
        names_a_property: false,
        weir: "SELECT count(*) AS n FROM events GROUP BY date_trunc('day', timestamp) ORDER BY n",
        clickhouse: "SELECT count(*) AS n FROM events GROUP BY toDate(timestamp) ORDER BY n",
        duckdb: "SELECT count(*) AS n FROM events GROUP BY epoch_us(timestamp) // 86400000000 ORDER BY n",
    },
    Question {
        name: "distinct persons",
        names_a_property: false,
        weir: "SELECT count(DISTINCT person_id) AS n FROM events",
        clickhouse: "SELECT uniqExact(distinct_id) AS n FROM events",
        duckdb: "SELECT count(DISTINCT person_id) AS n FROM events",
    },
    Question {
        name: "a property filter",
        names_a_property: true,
        weir: "SELECT count(*) AS n FROM events WHERE properties->>'utm_source' = 'mail'",
        clickhouse: "SELECT count(*) AS n FROM events WHERE <utm_source:String> = 'mail'",
        duckdb: "SELECT count(*) AS n FROM events WHERE utm_source = 'mail'",
    },
    Question {
        name: "one user's events",
        names_a_property: false,
        weir: "SELECT uuid, event, length(properties) > 2 AS has_properties FROM events
            WHERE distinct_id = 'user-20000' ORDER BY timestamp, uuid",
        clickhouse: "SELECT toString(uuid) AS uuid, event,
            toBool(lengthUTF8(toString(properties)) > 2) AS has_properties
            FROM events WHERE distinct_id = 'user-20000' ORDER BY timestamp, uuid",
        duckdb: "SELECT uuid, event, true AS has_properties FROM events
            WHERE distinct_id = 'user-20000' ORDER BY timestamp, uuid",
    },
    Question {
        name: "top pages",
        names_a_property: true,
        weir: "SELECT properties->>'$pathname' AS page, count(*) AS n FROM events
            WHERE event = '$pageview' GROUP BY 1 ORDER BY n DESC, page LIMIT 10",
        clickhouse: "SELECT <$pathname:String> AS page, count(*) AS n FROM events
            WHERE event = '$pageview' GROUP BY 1 ORDER BY n DESC, page LIMIT 10",
        duckdb: "SELECT pathname AS page, count(*) AS n FROM events
            WHERE event = '$pageview' GROUP BY 1 ORDER BY n DESC, page LIMIT 10",
    },
    Question {
        name: "a numeric filter",
        names_a_property: true,
        weir: "SELECT count(*) AS n FROM events WHERE (properties->>'total')::numeric > 600",
        clickhouse: "SELECT count(*) AS n FROM events WHERE <total:Float64> > 600",
        duckdb: "SELECT count(*) AS n FROM events WHERE total > 600",
    },
    Question {
        name: "a nested sum",
        names_a_property: true,
        weir: "SELECT sum((properties->'$set'->>'seats')::int) AS n FROM events",
        clickhouse: "SELECT sum(<$set.seats:Int64>) AS n FROM events",
        duckdb: "SELECT sum(seats) AS n FROM events",
    },
    Question {
        name: "a rare value",
        names_a_property: true,
        weir: "SELECT distinct_id FROM events WHERE properties->>'order_id' = '{order}' ORDER BY 1",
        clickhouse: "SELECT distinct_id FROM events WHERE <order_id:String> = '{order}' ORDER BY 1",
        duckdb: "SELECT distinct_id FROM events WHERE order_id = '{order}' ORDER BY 1",
    },
    Question {
        name: "persons by two properties",
        names_a_property: true,
        weir: "SELECT properties->>'$browser' AS browser, properties->>'utm_source' AS source,
            count(DISTINCT person_id) AS n FROM events WHERE event = '$pageview' GROUP BY 1, 2 ORDER BY 1, 2",
        clickhouse: "SELECT <$browser:String> AS browser, <utm_source:String> AS source,
            uniqExact(distinct_id) AS n FROM events WHERE event = '$pageview' GROUP BY 1, 2 ORDER BY 1, 2",
        duckdb: "SELECT browser, utm_source AS source, count(DISTINCT person_id) AS n FROM events
            WHERE event = '$pageview' GROUP BY 1, 2 ORDER BY 1, 2",
    },
    Question {
        name: "a person's property",
        names_a_property: false,
        weir: "SELECT count(*) AS n FROM events JOIN persons USING (person_id)
            WHERE persons.properties->>'plan' = 'pro'",
        clickhouse: "SELECT count(*) AS n FROM events
            WHERE distinct_id IN (SELECT distinct_id FROM persons WHERE plan = 'pro')",
        duckdb: "SELECT count(*) AS n FROM events
            WHERE person_id IN (SELECT person_id FROM persons WHERE plan = 'pro')",
    },
    Question {
        name: "one person's history",
        names_a_property: false,
        weir: "SELECT uuid, event, coalesce(properties->>'$pathname', '') AS page FROM events
            WHERE person_id = '{person}' ORDER BY timestamp, uuid",
        clickhouse: "SELECT toString(uuid) AS uuid, event, coalesce(<$pathname:String>, '') AS page
            FROM events WHERE distinct_id = 'user-20000' ORDER BY timestamp, uuid",
        duckdb: "SELECT uuid, event, coalesce(pathname, '') AS page FROM events
            WHERE person_id = '{person}' ORDER BY timestamp, uuid",
    },
    Question {
        name: "daily users",
        names_a_property: false,
        weir: "SELECT count(DISTINCT person_id) AS n FROM events
            GROUP BY date_trunc('day', timestamp) ORDER BY n",
        clickhouse: "SELECT uniqExact(distinct_id) AS n FROM events GROUP BY toDate(timestamp) ORDER BY n",
        duckdb: "SELECT count(DISTINCT person_id) AS n FROM events
            GROUP BY epoch_us(timestamp) // 86400000000 ORDER BY n",
    },
];

impl Question {
    /// The SQL for ClickHouse's table with `properties` as text, or for the one with its `JSON` type.
    pub fn for_clickhouse(&self, is_json: bool) -> String {
        let mut pieces = self.clickhouse.split('<');
        let mut sql = String::from_iter(pieces.next());
        for piece in pieces {
            let (path, rest) = piece.split_once('>').expect("a path is closed");
            let (keys, kind) = path.split_once(':').expect("a path has a type");
            sql += &match (is_json, kind) {
                (false, _) => {
                    format!("JSONExtract(properties, '{}', '{kind}')", keys.replace('.', "', '"))
                }
                // Whole numbers among the values have another type.
                (true, "Float64") => format!("properties.{keys}::Nullable(Float64)"),
                (true, _) => format!("properties.`{}`.:{kind}", keys.replace('.', "`.`")),
            };
            sql += rest;
        }
        if is_json { sql.replace("FROM events", "FROM json_events") } else { sql }
    }
}
