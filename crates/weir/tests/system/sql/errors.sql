-- Overflow
SELECT 2147483647 + 1;
SELECT 32767::smallint + 1::smallint;
SELECT abs((-2147483648)::int);
SELECT (-2147483648)::int / -1;
SELECT (properties->>'quantity')::int * 2147483647 FROM events;
SELECT (properties->>'edge')::bigint + 1 FROM events;
SELECT (properties->>'big')::bigint FROM events;
SELECT (properties->'big')::bigint FROM events;
SELECT (properties->'total')::smallint FROM events;
SELECT (properties->>'total')::numeric(6, 2) FROM events;
SELECT (properties->>'amount')::numeric::int FROM events WHERE event = 'payment made';
SELECT sum(2147483647)::int FROM events;
SELECT (properties->>'total')::float8 * 1e308::float8 FROM events;
SELECT 1e39::float8::real;
SELECT 'NaN'::float8::int;

-- Undefined arithmetic
SELECT 100 / (properties->>'quantity')::int FROM events;
SELECT 100 % (properties->>'quantity')::int FROM events;
SELECT 1 / (properties->>'total')::numeric FROM events;
SELECT 1 / (properties->>'total')::float8 FROM events;
SELECT count(*) / count(*) FILTER (WHERE event = 'none') FROM events;
SELECT interval '1 day' / (properties->>'quantity')::int FROM events;
SELECT sqrt((properties->>'total')::float8) FROM events;
SELECT ln((properties->>'quantity')::int) FROM events WHERE (properties->>'quantity')::int >= 0;
SELECT power((properties->>'total')::float8, 0.5) FROM events;

-- Bad input for a cast
SELECT sum((properties->>'amount')::numeric) FROM events;
SELECT count(*) FROM events WHERE (properties->>'amount')::float8 > 1;
SELECT (properties->>'total')::int FROM events;
SELECT (properties->>'amount')::numeric FROM events WHERE properties->>'amount' = '';
SELECT (properties->>'plan')::boolean FROM events;
SELECT distinct_id::uuid FROM events;
SELECT (properties->>'plan')::jsonb FROM events;
SELECT '{"a":1,}'::json;
SELECT '{1,x}'::int[];
SELECT count(*) FROM events WHERE length(event) = '1.5';
SELECT count(*) FROM events WHERE properties->'plan' = 'pro';

-- Times
SELECT date '2025-02-29';
SELECT count(*) FROM events WHERE timestamp > '2024-13-01';
SELECT (properties->>'plan')::timestamptz FROM events;
SELECT 'soon'::interval;
SELECT to_date('2024-02-30', 'YYYY-MM-DD');
SELECT to_timestamp('2024-01-01 13:00', 'YYYY-MM-DD HH:MI');
SELECT make_date(2025, 2, extract(day FROM timestamp)::int) FROM events;
SELECT timestamp AT TIME ZONE 'Europe/Nowhere' FROM events;
SELECT date_trunc('day', timestamp, 'Nowhere') FROM events;
SELECT date_trunc('fortnight', timestamp) FROM events;
SELECT extract(hour FROM timestamp::date) FROM events;
SELECT date_bin('1 month', timestamp, '2024-01-01') FROM events;
SELECT timestamp + interval '300000 years' FROM events;

-- JSON of the wrong kind
SELECT (properties->'plan')::int FROM events WHERE event = 'order placed';
SELECT (properties->'amount')::numeric FROM events WHERE properties->'amount' = '"12.50"';
SELECT (properties->'total')::boolean FROM events;
SELECT jsonb_array_length(properties->'plan') FROM events;
SELECT jsonb_array_elements(properties) FROM events;
SELECT key FROM events, jsonb_each(properties->'tags');
SELECT jsonb_object_keys(properties->'filters') FROM events;
SELECT jsonb_object_agg(properties->>'plan', 1) FROM events;

-- More than one row
SELECT (SELECT event FROM events);
SELECT (SELECT o.uuid FROM events o WHERE o.distinct_id = e.distinct_id) FROM events e;

-- Bad arguments
SELECT substr(event, 1, -1) FROM events;
SELECT split_part(event, ' ', 0) FROM events;
SELECT event ~ '(' FROM events;
SELECT format('%s %s', event) FROM events;
SELECT percentile_cont(1.5) WITHIN GROUP (ORDER BY length(event)) FROM events;
SELECT ntile(0) OVER (ORDER BY timestamp) FROM events;
SELECT generate_series(1, 3, 0);
SELECT uuid FROM events LIMIT -1;
-- In a condition, which the reader of Parquet evaluates.
SELECT count(*) FROM events WHERE (properties->>'amount')::numeric > 0;
SELECT count(*) FROM events WHERE event ~ '(';
