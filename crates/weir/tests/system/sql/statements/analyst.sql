-- Activity
SELECT date_trunc('month', timestamp)::date AS month, count(DISTINCT person_id) AS active, count(*) AS events FROM events GROUP BY 1 ORDER BY 1;

SELECT to_char(timestamp, 'Dy') AS weekday, extract(hour FROM timestamp)::int AS hour, count(*)
FROM events GROUP BY 1, 2, extract(isodow FROM timestamp) ORDER BY extract(isodow FROM timestamp), hour;

SELECT d::date AS day, count(e.uuid) AS events
FROM generate_series(timestamptz '2024-10-25', timestamptz '2024-11-05', interval '1 day') d
LEFT JOIN events e ON e.timestamp >= d AND e.timestamp < d + interval '1 day'
GROUP BY 1 ORDER BY 1;

WITH bounds AS (SELECT date_trunc('month', min(timestamp)) AS low, date_trunc('month', max(timestamp)) AS high FROM events),
months AS (SELECT generate_series(low, high, '1 month') AS month FROM bounds),
revenue AS (SELECT date_trunc('month', timestamp) AS month, sum((properties->>'total')::numeric) AS total FROM events GROUP BY 1)
SELECT month, coalesce(total, 0) AS total, round(avg(coalesce(total, 0)) OVER (ORDER BY month ROWS 2 PRECEDING), 2) AS moving
FROM months LEFT JOIN revenue USING (month) ORDER BY month;

SELECT h, coalesce(n, 0) AS n FROM generate_series(timestamptz '2024-11-03', timestamptz '2024-11-04', '1 hour') h
LEFT JOIN (SELECT date_trunc('hour', timestamp) AS h, count(*) AS n FROM events GROUP BY 1) c USING (h) ORDER BY h;

SELECT d::date, (SELECT count(DISTINCT person_id) FROM events WHERE timestamp::date BETWEEN d::date - 6 AND d::date) AS weekly_active
FROM generate_series(date '2024-02-26', date '2024-03-12', '1 day') d ORDER BY 1;

WITH daily AS (SELECT timestamp::date AS day, count(DISTINCT person_id) AS n FROM events GROUP BY 1),
monthly AS (SELECT date_trunc('month', timestamp) AS month, count(DISTINCT person_id) AS n FROM events GROUP BY 1)
SELECT month, round(avg(daily.n) / monthly.n, 3) AS stickiness FROM daily JOIN monthly ON date_trunc('month', day) = month GROUP BY month, monthly.n;

SELECT quarter, n, round(100.0 * (n - lag(n) OVER (ORDER BY quarter)) / nullif(lag(n) OVER (ORDER BY quarter), 0), 1) || '%' AS growth
FROM (SELECT to_char(timestamp, 'YYYY "Q"Q') AS quarter, count(*) AS n FROM events GROUP BY 1) q ORDER BY quarter;

SELECT first_day, sum(count(*)) OVER (ORDER BY first_day) AS persons
FROM (SELECT min(timestamp)::date AS first_day FROM events GROUP BY person_id) f GROUP BY 1 ORDER BY 1;

SELECT extract(isodow FROM timestamp) < 6 AND timestamp::time BETWEEN '09:00' AND '17:00' AS office_hours, count(*) FROM events GROUP BY 1;

-- Funnels
WITH firsts AS (
  SELECT person_id,
    min(timestamp) FILTER (WHERE event = '$pageview') AS viewed,
    min(timestamp) FILTER (WHERE event = 'signed up') AS signed,
    min(timestamp) FILTER (WHERE event = 'order placed') AS ordered
  FROM events GROUP BY 1)
SELECT count(viewed) AS viewed, count(*) FILTER (WHERE signed > viewed) AS signed,
  count(*) FILTER (WHERE signed > viewed AND ordered BETWEEN signed AND signed + interval '30 days') AS ordered
FROM firsts;

SELECT count(DISTINCT v.person_id) AS viewed, count(DISTINCT s.person_id) AS signed, count(DISTINCT o.person_id) AS ordered
FROM events v
LEFT JOIN events s ON s.person_id = v.person_id AND s.event = 'signed up' AND s.timestamp - v.timestamp BETWEEN '0' AND '1 day'
LEFT JOIN events o ON o.person_id = s.person_id AND o.event = 'order placed' AND o.timestamp > s.timestamp
WHERE v.event = '$pageview';

SELECT step, name, count(DISTINCT person_id) AS persons,
  round(count(DISTINCT person_id)::numeric / first_value(count(DISTINCT person_id)) OVER (ORDER BY step), 2) AS rate
FROM unnest(ARRAY['$pageview', 'signed up', 'payment made', 'searched']) WITH ORDINALITY s(name, step)
LEFT JOIN events ON event = name GROUP BY 1, 2 ORDER BY 1;

SELECT avg(wait), percentile_cont(0.5) WITHIN GROUP (ORDER BY wait), round(avg(extract(epoch FROM wait)) / 86400, 1) AS days
FROM (SELECT min(timestamp) FILTER (WHERE event = 'order placed') - min(timestamp) FILTER (WHERE event = 'signed up') AS wait FROM events GROUP BY person_id) w;

SELECT event, coalesce(next, '(left)') AS next, count(*)
FROM (SELECT event, lead(event) OVER (PARTITION BY person_id ORDER BY timestamp) AS next FROM events) t
GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10;

SELECT distinct_id FROM events GROUP BY 1 HAVING string_agg(event, ',' ORDER BY timestamp) ~ 'signed up,.*order placed,.*refund requested';

-- Retention and cohorts
WITH cohorts AS (SELECT person_id, date_trunc('month', min(timestamp)) AS cohort FROM events GROUP BY 1)
SELECT cohort::date,
  (extract(year FROM age(date_trunc('month', timestamp), cohort)) * 12 + extract(month FROM age(date_trunc('month', timestamp), cohort)))::int AS month,
  count(DISTINCT person_id)
FROM events JOIN cohorts USING (person_id) GROUP BY 1, 2 ORDER BY 1, 2;

WITH days AS (SELECT DISTINCT person_id, timestamp::date AS day, min(timestamp::date) OVER (PARTITION BY person_id) AS first FROM events)
SELECT date_trunc('week', first)::date AS week, count(DISTINCT person_id) AS size,
  count(DISTINCT person_id) FILTER (WHERE day - first = 1) AS day_1, count(DISTINCT person_id) FILTER (WHERE (day - first) / 7 = 1) AS week_1
FROM days GROUP BY 1;

WITH active AS (SELECT DISTINCT person_id, date_trunc('quarter', timestamp) AS q FROM events)
SELECT coalesce(a.q, b.q + interval '3 months') AS quarter,
  CASE WHEN a.q IS NULL THEN 'lost' WHEN b.q IS NULL THEN 'gained' ELSE 'kept' END AS state, count(*)
FROM active a FULL JOIN active b ON a.person_id = b.person_id AND a.q = b.q + interval '3 months' GROUP BY 1, 2;

SELECT distinct_id, min(day), max(day), count(*) AS streak
FROM (SELECT distinct_id, day, day - (row_number() OVER (PARTITION BY distinct_id ORDER BY day))::int AS island
  FROM (SELECT DISTINCT distinct_id, timestamp::date AS day FROM events) d) i
GROUP BY distinct_id, island;

SELECT distinct_id, date '2026-12-01' - max(timestamp)::date AS idle_days, date_part('day', timestamptz '2026-12-01' - max(timestamp))
FROM events GROUP BY 1 HAVING max(timestamp) < timestamptz '2026-12-01' - interval '90 days';

-- Sessions
WITH marked AS (
  SELECT person_id, event, timestamp,
    CASE WHEN timestamp - lag(timestamp) OVER (PARTITION BY person_id ORDER BY timestamp) <= interval '30 minutes' THEN 0 ELSE 1 END AS starts
  FROM events),
numbered AS (SELECT *, sum(starts) OVER (PARTITION BY person_id ORDER BY timestamp) AS session FROM marked)
SELECT min(timestamp) AS started, session, max(timestamp) - min(timestamp) AS duration, count(*), (array_agg(event ORDER BY timestamp))[1] AS entry
FROM numbered GROUP BY person_id, session ORDER BY started;

WITH gaps AS (SELECT distinct_id, timestamp, extract(epoch FROM timestamp - lag(timestamp) OVER (PARTITION BY distinct_id ORDER BY timestamp)) AS gap FROM events),
sessions AS (SELECT distinct_id, count(*) FILTER (WHERE gap IS NULL OR gap > 1800) OVER (PARTITION BY distinct_id ORDER BY timestamp) AS session FROM gaps)
SELECT count(*) AS sessions, avg(n) AS depth, avg((n = 1)::int)::numeric(4, 3) AS bounce FROM (SELECT count(*) AS n FROM sessions GROUP BY distinct_id, session) s;

SELECT uuid, max(plan) OVER (PARTITION BY distinct_id, run) AS plan_then
FROM (SELECT uuid, distinct_id, properties->>'plan' AS plan, count(properties->>'plan') OVER (PARTITION BY distinct_id ORDER BY timestamp) AS run FROM events) t;

-- Revenue
SELECT coalesce(properties->>'plan', '(none)') AS plan, count(*) AS orders, sum((properties->>'total')::numeric) AS revenue,
  round(avg((properties->>'total')::numeric), 2) AS average, sum((properties->>'total')::numeric) / count(DISTINCT person_id) AS per_person
FROM events WHERE event = 'order placed' GROUP BY 1 ORDER BY revenue DESC NULLS LAST, plan;

SELECT item->>'sku' AS sku, sum((item->>'quantity')::int) AS units, sum((item->>'price')::numeric * (item->>'quantity')::int) AS revenue
FROM events, LATERAL jsonb_array_elements(properties->'items') AS item GROUP BY 1 ORDER BY 3 DESC NULLS LAST, 1 LIMIT 5;

SELECT e.uuid, (e.properties->>'total')::numeric - sum((i->>'price')::numeric * (i->>'quantity')::numeric) AS difference
FROM events e LEFT JOIN LATERAL jsonb_array_elements(e.properties->'items') i ON true
WHERE e.event = 'order placed' GROUP BY e.uuid, e.properties;

SELECT a->>'sku', b->>'sku', count(*) FROM events, jsonb_array_elements(properties->'items') a, jsonb_array_elements(properties->'items') b
WHERE a->>'sku' < b->>'sku' GROUP BY 1, 2;

WITH spend AS (SELECT distinct_id, sum((properties->>'total')::numeric) AS total, count(*) AS orders, max(timestamp) AS latest FROM events WHERE properties ? 'total' GROUP BY 1)
SELECT distinct_id, ntile(3) OVER (ORDER BY latest) AS recency, ntile(3) OVER (ORDER BY orders, distinct_id) AS frequency,
  round(sum(total) OVER (ORDER BY total DESC) / sum(total) OVER (), 6) AS cumulative_share
FROM spend;

SELECT floor((properties->>'total')::numeric / 10) * 10 AS bucket, count(*) FROM events WHERE properties ? 'total' GROUP BY 1 ORDER BY 1;

SELECT properties->>'currency' AS currency,
  sum(CASE event WHEN 'payment made' THEN 1 ELSE -1 END * CASE WHEN pg_input_is_valid(properties->>'amount', 'numeric') THEN (properties->>'amount')::numeric ELSE 0 END) AS net
FROM events WHERE event IN ('payment made', 'refund requested') GROUP BY 1;

SELECT p.properties->>'plan' AS plan, round(sum((e.properties->>'total')::numeric) / nullif(max((p.properties->>'seats')::int), 0), 2) AS per_seat
FROM persons p JOIN events e USING (person_id) GROUP BY 1;

WITH q AS (SELECT percentile_cont(0.25) WITHIN GROUP (ORDER BY (properties->>'total')::float) AS low, percentile_cont(0.75) WITHIN GROUP (ORDER BY (properties->>'total')::float) AS high FROM events)
SELECT uuid, properties->>'total' AS total FROM events, q WHERE (properties->>'total')::float > high + 1.5 * (high - low);

-- Pages and sources
SELECT regexp_replace(split_part(split_part(properties->>'$current_url', '?', 1), '#', 1), '^https?://[^/]+', '') AS path, count(*) AS views, count(DISTINCT person_id) AS visitors
FROM events WHERE event = '$pageview' GROUP BY path ORDER BY views DESC, path;

SELECT m[1] AS scheme, lower(m[2]) AS host, m[3]::int AS port, m[4] AS path
FROM events, regexp_match(properties->>'$current_url', '^(\w+)://([^/:]+)(?::(\d+))?([^?#]*)') m WHERE event = '$pageview';

SELECT split_part(pair, '=', 1) AS name, array_agg(split_part(pair, '=', 2) ORDER BY timestamp, n)
FROM events, unnest(string_to_array(substring(properties->>'$current_url' FROM '\?([^#]*)'), '&')) WITH ORDINALITY p(pair, n) GROUP BY 1;

WITH touch AS (
  SELECT DISTINCT ON (person_id) person_id, lower(substring(properties->>'$current_url' FROM 'utm_source=([^&]+)')) AS source
  FROM events WHERE properties->>'$current_url' LIKE '%utm\_source=%' ORDER BY person_id, timestamp)
SELECT coalesce(source, 'direct') AS source, sum((properties->>'total')::numeric) AS revenue FROM events LEFT JOIN touch USING (person_id) GROUP BY 1;

SELECT lower(split_part(properties->>'email', '@', 2)) AS domain, count(*) FROM events WHERE properties->>'email' ~* '^[^@\s]+@[^@\s]+\.[a-z]{2,}$' GROUP BY 1;

SELECT event, key, round(100.0 * count(*) / max(n)) AS filled, string_agg(DISTINCT jsonb_typeof(value), '/' ORDER BY jsonb_typeof(value)) AS kinds
FROM (SELECT event, properties, count(*) OVER (PARTITION BY event) AS n FROM events) e, jsonb_each(properties) WHERE key NOT LIKE '$%' GROUP BY 1, 2;

-- In the manner of BI tools
SELECT CAST("public"."events"."timestamp" AS date) AS "timestamp", COUNT(*) AS "count" FROM "public"."events"
WHERE ("public"."events"."timestamp" >= timestamp with time zone '2024-03-01 00:00:00.000-05:00') AND ("public"."events"."timestamp" < timestamp with time zone '2024-04-08 00:00:00.000Z')
GROUP BY CAST("public"."events"."timestamp" AS date) ORDER BY CAST("public"."events"."timestamp" AS date) ASC;

SELECT (DATE_TRUNC('week', ("events"."timestamp" + INTERVAL '1 day')) + INTERVAL '-1 day') AS "timestamp", COUNT(DISTINCT "events"."person_id") AS "count" FROM "events"
GROUP BY (DATE_TRUNC('week', ("events"."timestamp" + INTERVAL '1 day')) + INTERVAL '-1 day')
ORDER BY (DATE_TRUNC('week', ("events"."timestamp" + INTERVAL '1 day')) + INTERVAL '-1 day') ASC;

SELECT "source"."plan" AS "plan", SUM("source"."total") AS "sum"
FROM (SELECT ("events"."properties"#>> array['plan']::text[])::text AS "plan", ("events"."properties"#>> array['total']::text[])::decimal AS "total" FROM "events") AS "source"
WHERE ("source"."plan" <> 'free') OR ("source"."plan" IS NULL) GROUP BY "source"."plan" ORDER BY "source"."plan" ASC;

SELECT COALESCE(NULLIF(((CAST(extract(dow from "timestamp") AS integer) + 1) % 7), 0), 7) AS "day", CAST(COUNT(*) AS float) / NULLIF(COUNT(DISTINCT "event"), 0) AS "ratio" FROM "events" GROUP BY 1;

SELECT DATE_TRUNC('day', timestamp) AS timestamp, event AS event, COUNT(*) AS "COUNT(*)" FROM public.events
WHERE timestamp >= TO_TIMESTAMP('2024-01-01 00:00:00.000000', 'YYYY-MM-DD HH24:MI:SS.US') AND timestamp < TO_DATE('2025-01-01', 'YYYY-MM-DD')
GROUP BY DATE_TRUNC('day', timestamp), event ORDER BY "COUNT(*)" DESC, 1, 2 LIMIT 10000;

SELECT DATE_TRUNC('hour', timestamp) + INTERVAL '15 minutes' * FLOOR(EXTRACT(minute FROM timestamp) / 15) AS __timestamp, count(*) AS count FROM events GROUP BY 1;

SELECT DATE_TRUNC('year', timestamp) AS year, plan, count(*) AS count
FROM (SELECT *, properties->>'plan' AS plan FROM events) AS virtual_table
JOIN (SELECT properties->>'plan' AS plan__, count(*) AS inner__ FROM events GROUP BY 1 ORDER BY inner__ DESC, 1 LIMIT 3) AS series_limit ON plan = plan__
GROUP BY DATE_TRUNC('year', timestamp), plan;

SELECT floor(extract(epoch from "timestamp")/86400)*86400 AS "time", event AS metric, count(*) AS value FROM events
WHERE "timestamp" BETWEEN '2024-01-01T00:00:00Z' AND '2024-12-31T23:59:59.999Z' GROUP BY 1, 2 ORDER BY 1, 2;

SELECT count(*) AS failures, count(*) != 0 AS should_warn FROM (SELECT uuid AS unique_field, count(*) AS n_records FROM events WHERE uuid IS NOT NULL GROUP BY uuid HAVING count(*) > 1) test;

SELECT md5(cast(coalesce(cast(distinct_id AS TEXT), '_null_') || '-' || coalesce(cast(timestamp AS TEXT), '_null_') AS TEXT)) AS surrogate_key FROM events;

SELECT * FROM (SELECT uuid, event, timestamp, warnings, properties->'plan' AS plan FROM events) AS probe WHERE 1 <> 1 LIMIT 0;
