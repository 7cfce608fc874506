-- Events and persons
SELECT e.uuid, p.properties->>'email' FROM events e JOIN persons p ON p.person_id = e.person_id;
SELECT p.properties->>'plan', count(*), count(p.person_id) FROM events e LEFT JOIN persons p USING (project, person_id) GROUP BY 1;
SELECT e.uuid, p.is_identified FROM events e LEFT JOIN persons p ON p.person_id = e.person_id AND p.properties->>'plan' = 'pro';
SELECT e.uuid, p.is_identified FROM events e LEFT JOIN persons p ON p.person_id = e.person_id WHERE p.properties->>'plan' = 'pro';
SELECT DISTINCT e.distinct_id FROM events e LEFT OUTER JOIN persons p ON p.person_id = e.person_id WHERE p.person_id IS NULL;
SELECT p.distinct_ids, count(e.uuid) FROM events e RIGHT JOIN persons p ON p.person_id = e.person_id AND e.event = 'searched' GROUP BY 1;
SELECT e.uuid, p.created_at FROM events e JOIN persons p ON e.distinct_id = ANY (p.distinct_ids);
SELECT e.uuid, e.timestamp - p.created_at FROM events e, persons p WHERE e.person_id = p.person_id AND e.timestamp <= p.created_at;
SELECT e.uuid, p.distinct_ids FROM events e JOIN persons p ON e.properties->'plan' = p.properties->'plan';
SELECT e.uuid, coalesce(p.properties->>'plan', 'unknown'), p.properties ? 'seats' FROM events e LEFT JOIN persons p USING (person_id) WHERE coalesce(p.is_identified, false) = false;

-- Self joins and keys
SELECT a.uuid, b.uuid FROM events a JOIN events b ON a.distinct_id = b.distinct_id AND b.timestamp > a.timestamp AND b.timestamp <= a.timestamp + interval '1 day';
SELECT a.event, b.event, count(*) FROM events a INNER JOIN events b ON a.person_id = b.person_id AND a.event < b.event GROUP BY 1, 2;
SELECT count(*) FROM events a JOIN events b ON a.properties->>'plan' = b.properties->>'plan';
SELECT count(*) FROM events a JOIN events b ON a.properties->>'plan' IS NOT DISTINCT FROM b.properties->>'plan';
SELECT a.properties->>'total', b.properties->>'total' FROM events a JOIN events b ON (a.properties->>'total')::numeric = (b.properties->>'total')::numeric AND a.uuid < b.uuid;
SELECT a.uuid, b.uuid FROM events a JOIN events b ON (a.properties->>'quantity')::int = (b.properties->>'total')::numeric;
SELECT a.uuid, b.uuid FROM events a JOIN events b ON a.timestamp::date = b.timestamp;
SELECT count(*) FROM events a JOIN events b ON a.distinct_id = b.properties->>'$anon_distinct_id' OR a.uuid = b.uuid;
SELECT a.uuid, count(b.uuid) FROM events a LEFT JOIN events b ON a.event = 'signed up' AND b.distinct_id = a.distinct_id GROUP BY 1;
SELECT count(*), count(b.uuid) FROM events a LEFT JOIN events b ON false;

-- USING, NATURAL and FULL
SELECT * FROM (SELECT count(*) AS orders, distinct_id FROM events WHERE event = 'order placed' GROUP BY 2) o
FULL JOIN (SELECT count(*) AS views, distinct_id FROM events WHERE event = '$pageview' GROUP BY 2) v USING (distinct_id);
SELECT distinct_id, o.distinct_id AS buyer, v.distinct_id AS viewer FROM (SELECT DISTINCT distinct_id FROM events WHERE event = 'order placed') o
FULL OUTER JOIN (SELECT DISTINCT distinct_id FROM events WHERE event = '$pageview') v USING (distinct_id) ORDER BY distinct_id;
SELECT * FROM (SELECT event, count(*) AS n FROM events GROUP BY 1) c NATURAL JOIN (VALUES (1, 'searched'), (2, 'none')) v(step, event);
SELECT * FROM (SELECT event, count(*) AS n FROM events GROUP BY 1) c RIGHT JOIN (VALUES (1, 'searched'), (2, 'none')) v(step, event) USING (event);
SELECT * FROM (VALUES (1, 'a'), (2, 'b'), (NULL, 'c')) l(k, v) FULL JOIN (VALUES (2.0, 'x'), (3.5, 'y'), (NULL, 'z')) r(k, v) ON l.k = r.k;
SELECT * FROM (VALUES (1), (2)) a(k) FULL JOIN (VALUES (2), (3)) b(k) USING (k) FULL JOIN (VALUES (3::bigint), (4)) c(k) USING (k);
SELECT e.uuid, x.one FROM events e LEFT JOIN (SELECT person_id, 1 AS one FROM persons) x USING (person_id);
SELECT e.uuid, s.event FROM events e LEFT JOIN (persons p JOIN events s ON s.person_id = p.person_id AND s.event = '$identify') ON e.person_id = p.person_id;

-- Lookup tables
SELECT r.currency, round(sum((e.properties->>'total')::numeric * r.rate), 2) FROM events e
JOIN (VALUES ('USD', 1), ('EUR', 1.08), ('JPY', 0.0067)) AS r(currency, rate) ON r.currency = e.properties->>'currency' GROUP BY 1;
SELECT b.label, count(e.uuid) FROM (VALUES ('low', 0, 10), ('middle', 10, 100), ('high', 100, NULL)) b(label, low, high)
LEFT JOIN events e ON (e.properties->>'total')::numeric >= b.low AND (b.high IS NULL OR (e.properties->>'total')::numeric < b.high) GROUP BY 1;
SELECT n.event, y, count(e.uuid) FROM (SELECT DISTINCT event FROM events) n CROSS JOIN generate_series(2024, 2026) y
LEFT JOIN events e ON e.event = n.event AND extract(year FROM e.timestamp) = y GROUP BY 1, 2;

-- LATERAL
SELECT e.uuid, i->>'sku', (i->>'price')::numeric * (i->>'quantity')::int FROM events e CROSS JOIN LATERAL jsonb_array_elements(e.properties->'items') i;
SELECT e.uuid, t.tag, t.n FROM events e LEFT JOIN LATERAL jsonb_array_elements_text(e.properties->'tags') WITH ORDINALITY t(tag, n) ON true;
SELECT e.uuid, t.tag FROM events e LEFT JOIN LATERAL jsonb_array_elements_text(e.properties->'tags') t(tag) ON t.tag LIKE 's%' WHERE e.event = 'order placed';
SELECT tag, item->>'sku', count(*) FROM events, jsonb_array_elements_text(properties->'tags') tag, jsonb_array_elements(properties->'items') item GROUP BY 1, 2;
SELECT f.key, count(*) FROM events, jsonb_array_elements(properties->'items') i, jsonb_each(i) f WHERE f.value <> 'null' GROUP BY 1;
SELECT p.distinct_ids, l.event, l.timestamp FROM persons p, LATERAL (SELECT event, timestamp FROM events e WHERE e.person_id = p.person_id ORDER BY timestamp DESC LIMIT 2) l;
SELECT s.uuid, n.timestamp FROM events s
LEFT JOIN LATERAL (SELECT timestamp FROM events o WHERE o.distinct_id = s.distinct_id AND o.event = 'searched' AND o.timestamp > s.timestamp ORDER BY timestamp LIMIT 1) n ON true
WHERE s.event = 'signed up';
SELECT p.distinct_ids, c.* FROM persons p CROSS JOIN LATERAL (SELECT count(*), max(timestamp) FROM events e WHERE e.person_id = p.person_id AND event = 'searched') c;
SELECT uuid, net, tax FROM events, LATERAL (SELECT (properties->>'total')::numeric AS net) a, LATERAL (SELECT round(net * 0.2, 2) AS tax) b WHERE net > 0;
SELECT uuid, v.* FROM events, LATERAL (VALUES ('plan', properties->>'plan'), ('email', properties->>'email')) v(name, value) WHERE event = 'signed up';
SELECT uuid, n FROM events, generate_series(1, least((properties->>'quantity')::int, 3)) n WHERE event = 'order placed';
-- Persons are joined and counted by the bytes of their ids.
SELECT e.uuid, v.id FROM events e FULL JOIN (SELECT person_id FROM persons UNION ALL SELECT upper(person_id) FROM persons UNION ALL VALUES ('x'), (NULL)) v(id) ON e.person_id = v.id;
SELECT a.event, count(DISTINCT b.person_id), count(DISTINCT a.person_id) FILTER (WHERE a.properties ? 'amount') FROM events a LEFT JOIN events b ON a.person_id = b.person_id AND b.timestamp > a.timestamp GROUP BY ROLLUP (1);
SELECT count(DISTINCT person_id) FROM events WHERE event = 'none';
