-- Ranks
SELECT uuid, row_number() OVER (ORDER BY timestamp) FROM events;
SELECT uuid, row_number() OVER (PARTITION BY distinct_id ORDER BY timestamp DESC) FROM events;
SELECT row_number() OVER () FROM events;
SELECT uuid, rank() OVER (ORDER BY event), dense_rank() OVER (ORDER BY event), percent_rank() OVER (ORDER BY event), cume_dist() OVER (ORDER BY event) FROM events;
SELECT uuid, rank() OVER (ORDER BY (properties->>'total')::numeric DESC), rank() OVER (ORDER BY (properties->>'total')::numeric DESC NULLS LAST) FROM events;
SELECT uuid, dense_rank() OVER (ORDER BY properties->'amount') FROM events WHERE properties ? 'amount';
SELECT uuid, ntile(5) OVER (ORDER BY timestamp), ntile(7) OVER (PARTITION BY event ORDER BY timestamp), ntile(100) OVER (ORDER BY timestamp) FROM events;
SELECT uuid, rank() OVER (PARTITION BY event), percent_rank() OVER (PARTITION BY uuid ORDER BY timestamp) FROM events;
SELECT uuid, (row_number() OVER (ORDER BY timestamp) - 10) / 4, rank() OVER (ORDER BY event) - rank() OVER (ORDER BY distinct_id) FROM events;

-- Neighbours
SELECT uuid, lag(event) OVER w, lead(event) OVER w FROM events WINDOW w AS (PARTITION BY distinct_id ORDER BY timestamp);
SELECT uuid, lag(event, 2, 'none') OVER w, lead(event, -1) OVER w, lag(event, 0) OVER w FROM events WINDOW w AS (ORDER BY timestamp);
SELECT uuid, timestamp - lag(timestamp) OVER (PARTITION BY person_id ORDER BY timestamp) AS gap FROM events;
SELECT uuid, lag(timestamp, 1, timestamp) OVER (PARTITION BY distinct_id ORDER BY timestamp) FROM events;
SELECT uuid, lag((properties->>'total')::numeric, 1, 0) OVER (ORDER BY timestamp), lead(properties->'tags') OVER (ORDER BY timestamp) FROM events WHERE event = 'order placed';
SELECT uuid, lag(event, length(event) % 3) OVER (ORDER BY timestamp) FROM events;
SELECT uuid, first_value(event) OVER w, last_value(event) OVER w, nth_value(event, 2) OVER w FROM events WINDOW w AS (PARTITION BY distinct_id ORDER BY timestamp);
SELECT uuid, last_value(properties->>'plan') OVER (PARTITION BY distinct_id ORDER BY timestamp ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) FROM events;

-- Frames
SELECT uuid, count(*) OVER (), count(*) OVER (PARTITION BY properties->>'plan'), count(*) OVER (ORDER BY event) FROM events;
SELECT uuid, sum(length(event)) OVER (ORDER BY timestamp::date), sum(length(event)) OVER (ORDER BY timestamp ROWS UNBOUNDED PRECEDING) FROM events;
SELECT timestamp, sum((properties->>'total')::numeric) OVER (ORDER BY timestamp) FROM events ORDER BY timestamp;
SELECT uuid, sum((properties->>'total')::numeric) OVER w, avg((properties->>'total')::numeric) OVER w FROM events WHERE event = 'order placed' WINDOW w AS (ORDER BY timestamp ROWS BETWEEN 1 PRECEDING AND CURRENT ROW);
SELECT uuid, avg((properties->>'quantity')::int) OVER (ORDER BY timestamp ROWS BETWEEN 2 PRECEDING AND 2 FOLLOWING) FROM events;
SELECT uuid, count(*) OVER w, sum(length(event)) OVER w, max(event) OVER w FROM events WINDOW w AS (PARTITION BY distinct_id ORDER BY timestamp ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING);
SELECT uuid, min(timestamp) FILTER (WHERE event = 'order placed') OVER (PARTITION BY distinct_id ORDER BY timestamp ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) FROM events;
SELECT uuid, count(*) OVER (ORDER BY timestamp RANGE BETWEEN interval '30 minutes' PRECEDING AND CURRENT ROW) FROM events;
SELECT uuid, count(*) OVER (ORDER BY timestamp RANGE BETWEEN CURRENT ROW AND interval '1 day' FOLLOWING) FROM events;
SELECT uuid, count(*) OVER (ORDER BY timestamp::date RANGE BETWEEN '1 month' PRECEDING AND CURRENT ROW) FROM events;
SELECT uuid, count(*) OVER (ORDER BY (properties->>'quantity')::int DESC RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING) FROM events;
SELECT uuid, count(*) OVER (ORDER BY (properties->>'total')::numeric RANGE BETWEEN 0.01 PRECEDING AND 1 FOLLOWING) FROM events WHERE event = 'order placed';
SELECT uuid, count(*) OVER (ORDER BY event GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW) FROM events;
SELECT uuid, count(*) OVER (ORDER BY event RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) FROM events;
SELECT uuid, sum(length(event)) OVER (PARTITION BY distinct_id ORDER BY timestamp ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW) FROM events;

-- Other aggregates, and windows among other clauses
SELECT uuid, string_agg(left(event, 1), '') OVER w, array_agg(length(event)) OVER w FROM events WINDOW w AS (PARTITION BY distinct_id ORDER BY timestamp ROWS 2 PRECEDING);
SELECT uuid, bool_or(event = 'signed up') OVER w, count(*) FILTER (WHERE event = '$pageview') OVER w, count(properties->>'plan') OVER w FROM events WINDOW w AS (PARTITION BY distinct_id ORDER BY timestamp);
SELECT uuid, min((properties->>'quantity')::int) OVER w, max(properties->>'plan') OVER w FROM events WINDOW w AS (ORDER BY timestamp ROWS 4 PRECEDING);
SELECT uuid, round((t - avg(t) OVER ()) / stddev(t) OVER (), 4) AS z FROM (SELECT uuid, (properties->>'total')::numeric AS t FROM events WHERE properties ? 'total') o;
SELECT uuid, count(*) OVER p, row_number() OVER (p ORDER BY timestamp), count(*) OVER (o ROWS 1 PRECEDING) FROM events WINDOW p AS (PARTITION BY event), o AS (p ORDER BY uuid);
SELECT event, count(*), sum(count(*)) OVER (), round(100.0 * count(*) / sum(count(*)) OVER (), 1) AS share FROM events GROUP BY event;
SELECT event, rank() OVER (ORDER BY count(*) DESC), sum(count(*)) OVER (ORDER BY count(*) DESC, event) FROM events GROUP BY event HAVING count(*) > 3;
SELECT DISTINCT distinct_id, first_value(event) OVER (PARTITION BY distinct_id ORDER BY timestamp) FROM events;
SELECT uuid FROM events ORDER BY count(*) OVER (PARTITION BY event), timestamp LIMIT 10;
SELECT uuid, count(*) OVER () AS matches FROM events WHERE event = '$pageview' ORDER BY timestamp LIMIT 3 OFFSET 2;
SELECT * FROM (SELECT event, uuid, row_number() OVER (PARTITION BY event ORDER BY timestamp DESC) AS n FROM events) t WHERE n <= 2;
SELECT * FROM (SELECT event, row_number() OVER (PARTITION BY distinct_id ORDER BY timestamp) AS n FROM events) t WHERE event = 'signed up';
SELECT uuid, row_number() OVER (ORDER BY 1, timestamp) FROM events;
SELECT uuid, jsonb_array_elements_text(properties->'tags'), row_number() OVER (ORDER BY timestamp) FROM events;
