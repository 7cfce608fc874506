-- Counts and empty input
SELECT event, count(*) FROM events GROUP BY event;
SELECT count(*), count(1), count(NULL), count(properties->>'plan'), count(DISTINCT properties->>'plan'), count(ALL event) FROM events;
SELECT event, count(DISTINCT distinct_id), count(DISTINCT person_id), count(DISTINCT timestamp::date) FROM events GROUP BY 1;
SELECT count(DISTINCT (distinct_id, event)), count(DISTINCT (properties->>'plan', properties->>'currency')) FROM events;
SELECT count(*), sum(length(event)), avg(length(event)), max(timestamp), array_agg(event), string_agg(event, ','), bool_and(true), jsonb_agg(event) FROM events WHERE event = 'none';
SELECT event, count(*) FROM events WHERE event = 'none' GROUP BY event;
SELECT count(*) FROM events WHERE false GROUP BY ();
SELECT count(*), sum(1), max('a');
SELECT project, key_name, reference_data_version, count(*) FROM events GROUP BY 1, 2, 3;
SELECT sum(DISTINCT (properties->>'quantity')::int), avg(DISTINCT (properties->>'quantity')::int), count(DISTINCT (properties->>'total')::numeric) FROM events;
SELECT count(*) FROM events WHERE properties ? 'total' GROUP BY (properties->>'total')::numeric;
SELECT count(*) FROM events WHERE properties ? 'total' GROUP BY properties->'total';
SELECT count(DISTINCT i) FROM (VALUES (interval '1 day'), ('24 hours'), ('1 month'), ('30 days')) v(i);

-- FILTER and HAVING
SELECT distinct_id, count(*) FILTER (WHERE event = '$pageview') AS views, sum((properties->>'total')::numeric) FILTER (WHERE properties->>'currency' = 'USD') AS usd FROM events GROUP BY 1;
SELECT event, count(DISTINCT distinct_id) FILTER (WHERE timestamp >= '2025-01-01'), min(timestamp) FILTER (WHERE properties->>'plan' <> 'pro') FROM events GROUP BY 1;
SELECT distinct_id, sum(CASE WHEN event = 'order placed' THEN 1 ELSE 0 END), count(CASE WHEN event = 'searched' THEN 1 END), avg((event = '$pageview')::int) FROM events GROUP BY 1;
SELECT distinct_id FROM events GROUP BY 1 HAVING count(*) > 5 AND max(timestamp) > '2026-01-01';
SELECT event, count(*) FROM events GROUP BY event HAVING event LIKE '%e' OR sum((properties->>'total')::numeric) > 0;
SELECT 'many' FROM events HAVING count(*) > 10;
SELECT count(*) FROM events HAVING count(*) < 0;
SELECT distinct_id, bool_and(properties->>'plan' = 'pro'), bool_or(properties->>'plan' = 'pro'), every(properties ? 'plan') FROM events GROUP BY 1;

-- Ordered aggregates
SELECT distinct_id, string_agg(event, ' > ' ORDER BY timestamp) FROM events GROUP BY 1;
SELECT event, string_agg(DISTINCT properties->>'plan', ', ' ORDER BY properties->>'plan' DESC) FROM events GROUP BY 1;
SELECT string_agg(event, ',' ORDER BY timestamp), string_agg(event, NULL ORDER BY timestamp DESC), array_agg(length(event) ORDER BY uuid) FROM events WHERE distinct_id = 'user-6';
SELECT distinct_id, array_agg(properties->>'plan' ORDER BY properties->>'plan' NULLS FIRST) FROM events GROUP BY 1;
SELECT distinct_id, (array_agg(properties->>'plan' ORDER BY timestamp DESC) FILTER (WHERE properties ? 'plan'))[1] AS latest FROM events GROUP BY 1;
SELECT mode() WITHIN GROUP (ORDER BY event), mode() WITHIN GROUP (ORDER BY properties->>'plan') FROM events;
SELECT event, percentile_disc(0.5) WITHIN GROUP (ORDER BY timestamp) FILTER (WHERE distinct_id LIKE 'user%') FROM events GROUP BY 1;

-- What a name in GROUP BY or ORDER BY means
SELECT properties->>'plan' AS plan, count(*) AS n FROM events GROUP BY plan ORDER BY n DESC, plan;
SELECT left(event, 1) AS event, count(*) FROM events GROUP BY event;
SELECT left(event, 1) AS event, count(*) FROM events GROUP BY 1;
SELECT timestamp::date AS timestamp, count(*) FROM events GROUP BY timestamp;
SELECT reverse(event) AS event FROM events GROUP BY events.event ORDER BY event;
SELECT reverse(event) AS event FROM events GROUP BY events.event ORDER BY event || '';
SELECT reverse(event) AS event FROM events GROUP BY events.event ORDER BY events.event;
SELECT event AS distinct_id, distinct_id AS event FROM events ORDER BY event, distinct_id, uuid;
SELECT upper(properties->>'plan') || '!', count(*) FROM events GROUP BY properties->>'plan';
SELECT length(event) + 1, count(*) * 2 + length(event) FROM events GROUP BY length(event);
SELECT e.event, count(*) FROM events e GROUP BY event, e.event, 1;
SELECT 'all' AS scope, 7 AS seven, count(*) FROM events GROUP BY 1, 2;
SELECT event FROM events GROUP BY event ORDER BY count(*) DESC, min(timestamp);
SELECT event, count(*) FROM events GROUP BY 1 ORDER BY count DESC, event LIMIT 3;
SELECT CASE WHEN (properties->>'total')::numeric >= 20 THEN 'large' WHEN properties ? 'total' THEN 'small' END AS size, count(*) FROM events GROUP BY size;
SELECT properties ? 'plan', count(*) FROM events GROUP BY 1 ORDER BY 1;
SELECT event, distinct_id, count(*) FROM events GROUP BY (event, distinct_id);

-- Nulls, DISTINCT and DISTINCT ON
SELECT DISTINCT properties->>'plan' FROM events ORDER BY 1;
SELECT DISTINCT properties->>'plan' FROM events ORDER BY 1 DESC;
SELECT DISTINCT properties->>'plan' AS plan, properties->>'currency' AS currency FROM events ORDER BY plan NULLS FIRST, currency DESC NULLS LAST;
SELECT uuid, properties->>'total' FROM events ORDER BY (properties->>'total')::numeric DESC, uuid LIMIT 5;
SELECT DISTINCT count(*) FROM events GROUP BY distinct_id;
SELECT DISTINCT ON (distinct_id) distinct_id, event, timestamp FROM events ORDER BY distinct_id, timestamp DESC;
SELECT DISTINCT ON (properties->>'plan') uuid FROM events ORDER BY properties->>'plan', timestamp;
SELECT DISTINCT ON (1, 2) event, date_trunc('year', timestamp) AS year, uuid FROM events ORDER BY 1, 2 DESC, timestamp LIMIT 12;
SELECT DISTINCT ON (distinct_id) distinct_id, event, count(*) FROM events GROUP BY 1, 2 ORDER BY distinct_id, count(*) DESC, event;
SELECT event, count(*) FROM (SELECT DISTINCT ON (person_id) event FROM events ORDER BY person_id, timestamp) first GROUP BY 1;
SELECT * FROM (SELECT DISTINCT ON (distinct_id) distinct_id, event FROM events ORDER BY distinct_id, timestamp DESC) last WHERE event = '$pageview';

-- Grouping sets
SELECT event, count(*) FROM events GROUP BY ROLLUP (event) ORDER BY event;
SELECT properties->>'plan' AS plan, properties->>'currency' AS currency, sum((properties->>'total')::numeric) FROM events WHERE event = 'order placed' GROUP BY ROLLUP (1, 2);
SELECT event, properties->>'plan', GROUPING(event, properties->>'plan'), GROUPING(event), count(*) FROM events GROUP BY CUBE (event, properties->>'plan');
SELECT event, distinct_id, count(DISTINCT timestamp::date) FROM events GROUP BY GROUPING SETS ((event), (distinct_id), ());
SELECT extract(year FROM timestamp) AS year, event, count(*) FROM events GROUP BY year, ROLLUP (event);
SELECT event, count(*) FROM events GROUP BY GROUPING SETS ((event), (event));
SELECT event, count(*) FROM events WHERE event = 'none' GROUP BY ROLLUP (event);
SELECT CASE WHEN GROUPING(event) = 1 THEN 'Total' ELSE event END AS label, count(*) FROM events GROUP BY ROLLUP (event) ORDER BY GROUPING(event), label;
SELECT event, distinct_id, count(*) FROM events GROUP BY ROLLUP ((event, distinct_id)) HAVING event IS NULL OR count(*) > 2;
