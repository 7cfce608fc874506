-- Scalar
SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM persons);
SELECT (SELECT min(timestamp) FROM events), (SELECT event FROM events WHERE false), (SELECT 1), (SELECT 2 AS two);
SELECT uuid FROM events WHERE timestamp > (SELECT max(timestamp) FROM events) - interval '30 days';
SELECT uuid FROM events WHERE (properties->>'quantity')::int < (SELECT avg((properties->>'quantity')::int) FROM events);
SELECT event, count(*)::numeric / (SELECT count(*) FROM events) FROM events GROUP BY 1;
SELECT event FROM events GROUP BY 1 HAVING count(*) > (SELECT count(*) FROM events WHERE event = 'signed up');
SELECT uuid FROM events ORDER BY timestamp LIMIT (SELECT count(*) FROM persons);

-- Correlated
SELECT uuid, (SELECT count(*) FROM events o WHERE o.distinct_id = e.distinct_id AND o.event = 'searched') FROM events e;
SELECT uuid, (SELECT count(*) + 1 FROM events o WHERE o.distinct_id = e.distinct_id AND o.timestamp < e.timestamp) FROM events e;
SELECT uuid, (SELECT o.event FROM events o WHERE o.person_id = e.person_id AND o.timestamp < e.timestamp ORDER BY o.timestamp DESC LIMIT 1) FROM events e;
SELECT uuid, (SELECT p.properties->>'email' FROM persons p WHERE p.person_id = e.person_id) AS email FROM events e;
SELECT uuid FROM events e WHERE timestamp = (SELECT max(timestamp) FROM events WHERE distinct_id = e.distinct_id);
SELECT DISTINCT distinct_id FROM events e WHERE (SELECT count(*) FROM events o WHERE o.distinct_id = e.distinct_id AND event = 'order placed') = 0;
SELECT uuid, (SELECT sum((i->>'price')::numeric * (i->>'quantity')::int) FROM jsonb_array_elements(properties->'items') i) FROM events WHERE event = 'order placed';
SELECT uuid, (SELECT string_agg(t, '|' ORDER BY t) FROM jsonb_array_elements_text(properties->'tags') t) FROM events;
SELECT event, (SELECT count(DISTINCT distinct_id) FROM events o WHERE o.event = e.event) FROM events e GROUP BY event;
SELECT distinct_ids FROM persons p ORDER BY (SELECT max(timestamp) FROM events e WHERE e.person_id = p.person_id) DESC;
SELECT uuid, (SELECT upper(event)) FROM events;
SELECT uuid, (SELECT count(*) FROM events o WHERE o.event = e.event HAVING count(*) > 8) FROM events e;

-- EXISTS, IN, ANY and ALL
SELECT uuid FROM events e WHERE event = 'signed up' AND EXISTS (SELECT 1 FROM events o WHERE o.person_id = e.person_id AND o.event = 'order placed' AND o.timestamp < e.timestamp + interval '40 days');
SELECT uuid FROM events e WHERE NOT EXISTS (SELECT FROM persons p WHERE p.person_id = e.person_id);
SELECT uuid, EXISTS (SELECT * FROM persons p WHERE e.distinct_id = ANY (p.distinct_ids) AND p.is_identified) FROM events e;
SELECT uuid FROM events e WHERE event = 'searched' OR EXISTS (SELECT 1 FROM jsonb_array_elements(e.properties->'items') i WHERE (i->>'price')::numeric > 50);
SELECT count(*) FROM events e WHERE EXISTS (SELECT count(*) FROM events o WHERE o.uuid = e.event);
SELECT distinct_ids FROM persons p WHERE NOT EXISTS (
  SELECT 1 FROM (VALUES ('signed up'), ('payment made')) need(event)
  WHERE NOT EXISTS (SELECT 1 FROM events e WHERE e.person_id = p.person_id AND e.event = need.event));
SELECT uuid FROM events WHERE distinct_id IN (SELECT distinct_id FROM events WHERE event = 'searched');
SELECT count(*) FROM events WHERE distinct_id NOT IN (SELECT properties->>'$anon_distinct_id' FROM events);
SELECT count(*) FROM events WHERE distinct_id NOT IN (SELECT properties->>'$anon_distinct_id' FROM events WHERE event = '$identify');
SELECT count(*) FROM events WHERE properties->>'plan' NOT IN (SELECT event FROM events WHERE false);
SELECT count(*) FROM events WHERE properties->>'plan' NOT IN (SELECT properties->>'plan' FROM persons WHERE is_identified AND properties ? 'plan');
SELECT DISTINCT distinct_id, distinct_id IN (SELECT properties->>'$anon_distinct_id' FROM events) FROM events;
SELECT uuid FROM events e WHERE 'pro' NOT IN (SELECT properties->>'plan' FROM events o WHERE o.distinct_id = e.distinct_id AND o.event = 'order placed');
SELECT uuid FROM events WHERE (distinct_id, timestamp) IN (SELECT distinct_id, min(timestamp) FROM events GROUP BY 1);
SELECT uuid FROM events WHERE (event, properties->>'plan') NOT IN (SELECT event, properties->>'plan' FROM events WHERE distinct_id = 'user-6');
SELECT event FROM events GROUP BY 1 HAVING count(*) >= ALL (SELECT count(*) FROM events GROUP BY event);
SELECT uuid, (properties->>'quantity')::int > ANY (SELECT (properties->>'results')::int FROM events), (properties->>'quantity')::int > ALL (SELECT 1 WHERE false) FROM events;
SELECT uuid FROM events WHERE event = SOME (SELECT event FROM events GROUP BY 1 ORDER BY count(*), event LIMIT 2);

-- Set operations
SELECT event FROM events UNION SELECT distinct_id FROM events ORDER BY 1;
SELECT 'events' AS name, count(*) FROM events UNION ALL SELECT 'persons', count(*) FROM persons;
SELECT distinct_id FROM events WHERE event = 'signed up' INTERSECT SELECT distinct_id FROM events WHERE event = 'payment made';
SELECT distinct_id FROM events WHERE event = '$pageview' INTERSECT ALL SELECT distinct_id FROM events WHERE event = 'order placed';
SELECT properties->>'plan' FROM events EXCEPT SELECT properties->>'plan' FROM persons;
SELECT distinct_id FROM events EXCEPT ALL SELECT distinct_id FROM events WHERE event = '$pageview';
SELECT properties->>'plan' FROM events INTERSECT SELECT NULL;
SELECT 1 UNION SELECT 2 INTERSECT SELECT 3;
SELECT 1 AS a UNION ALL SELECT 1 UNION SELECT 2 UNION ALL SELECT 2 EXCEPT ALL SELECT 1;
SELECT length(event) AS n FROM events WHERE event = 'searched' UNION ALL SELECT 2.50 UNION ALL SELECT NULL;
SELECT timestamp::date AS at FROM events WHERE event = 'searched' UNION SELECT created_at FROM persons ORDER BY at DESC LIMIT 5;
(SELECT uuid, timestamp FROM events ORDER BY timestamp LIMIT 2) UNION ALL (SELECT uuid, timestamp FROM events ORDER BY timestamp DESC LIMIT 2) ORDER BY timestamp;

-- WITH
WITH counts AS (SELECT distinct_id, count(*) AS n FROM events GROUP BY 1) SELECT * FROM counts WHERE n = (SELECT max(n) FROM counts);
WITH a(id, day) AS (SELECT distinct_id, timestamp::date FROM events), b AS MATERIALIZED (SELECT DISTINCT * FROM a), c AS NOT MATERIALIZED (SELECT id, count(*) FROM b GROUP BY 1) SELECT * FROM c;
WITH events AS (SELECT * FROM events WHERE event = 'searched') SELECT count(*) FROM events;
WITH t AS (SELECT 1 AS x) SELECT x, (WITH t AS (SELECT 2 AS x) SELECT x FROM t) FROM t;
WITH unused AS (SELECT (properties->>'amount')::int FROM events) SELECT count(*) FROM events;
SELECT name, n FROM (SELECT event, count(*) AS n FROM events GROUP BY 1) t(name);
WITH RECURSIVE n(i, f) AS (SELECT 1, 1::numeric UNION ALL SELECT i + 1, f * (i + 1) FROM n WHERE i < 25) SELECT * FROM n;
WITH RECURSIVE days AS (SELECT date '2024-02-27' AS day UNION ALL SELECT day + 1 FROM days WHERE day < '2024-03-02')
SELECT day, count(uuid) FROM days LEFT JOIN events ON timestamp::date = day GROUP BY day ORDER BY day;
WITH RECURSIVE steps AS (SELECT event AS a, lead(event) OVER (PARTITION BY distinct_id ORDER BY timestamp) AS b FROM events),
reached(event) AS (SELECT 'searched'::text UNION SELECT b FROM reached JOIN steps ON a = event WHERE b IS NOT NULL)
SELECT * FROM reached;
WITH RECURSIVE tree(path, value) AS (
  SELECT 'config'::text, properties->'config' FROM events WHERE properties ? 'config'
  UNION ALL
  SELECT path || '.' || c.key, c.value FROM tree, jsonb_each(CASE WHEN jsonb_typeof(tree.value) = 'object' THEN tree.value END) c)
SELECT path, jsonb_typeof(value) FROM tree;
