-- Paths
SELECT uuid, properties->>'plan' FROM events;
SELECT uuid, properties->'plan' FROM events;
SELECT uuid, properties->'total', properties->>'total' FROM events WHERE properties ? 'total';
SELECT uuid, properties->'amount', properties->>'amount', properties->'amount' IS NULL, properties->>'amount' IS NULL FROM events;
SELECT properties->'big', properties->>'big', (properties->'big')::numeric + 1 FROM events WHERE properties ? 'big';
SELECT (properties->>'edge')::bigint, (properties->'odd')::bigint, (properties->'odd')::float8 FROM events WHERE properties ? 'edge';
SELECT distinct_id, properties->'$set'->>'plan', properties->'$set'->'address'->>'city' FROM events WHERE properties ? '$set';
SELECT uuid, properties->'items', properties->>'items' FROM events WHERE event = 'order placed';
SELECT uuid, properties->'tags'->0, properties->'tags'->>1, properties->'tags'->>-1, properties->'tags'->>99 FROM events WHERE properties ? 'tags';
SELECT properties->>'0', properties->>0, properties->>'', properties->>'a.b', properties->'a'->>'b' FROM events WHERE properties ? 'a.b';
SELECT properties->>'it''s', properties->>'k"ey', properties->'k"ey', properties->>'Plan', properties->>'plan' FROM events WHERE properties ? 'Plan';
SELECT uuid, properties->'tags'->>'0' IS NULL, properties#>>'{tags,0}' FROM events WHERE properties ? 'tags';
SELECT uuid, properties#>'{items,0}', properties#>>'{items,-1,sku}' FROM events WHERE event = 'order placed';
SELECT properties#>>'{config,a,b,c,2,d}', properties#>'{config,a,b}', properties#>'{config,b}', properties->'config' FROM events WHERE properties ? 'config';
SELECT uuid, properties#>>ARRAY['shipping', 'address', 'zip'], properties#>'{shipping,total}' FROM events WHERE event = 'order placed';
SELECT uuid, (properties->'plan')#>>'{}', (properties->'plan')#>'{}' FROM events WHERE properties ? 'plan';
SELECT uuid, properties->'plan'->0, properties->'plan'->>'x' IS NULL FROM events WHERE event = 'signed up';
SELECT uuid, jsonb_extract_path_text(properties, 'items', '0', 'sku'), jsonb_extract_path(properties, 'items', '0', 'price') FROM events;
SELECT uuid, json_extract_path_text(properties::json, '$set', 'email'), json_extract_path(properties::json, '$set') FROM events;
SELECT uuid, properties->>k, k FROM events, (VALUES ('plan'), ('total'), ('missing')) AS keys(k) WHERE event = 'order placed';
SELECT uuid, properties->>(CASE WHEN event = 'order placed' THEN 'total' ELSE 'amount' END) FROM events;
SELECT uuid, properties['plan'], properties['items'][0]['sku'] FROM events WHERE event = 'order placed';
SELECT uuid, properties->'query', properties->>'query', properties->'reason', properties->>'reason' FROM events WHERE properties ?| ARRAY['query', 'reason'];
SELECT properties->'matrix'->1->1->>0, properties->>'matrix', properties->>'mixed' FROM events WHERE properties ? 'matrix';
SELECT uuid, properties->'filters', properties->>'filters', properties->'filters'->>'plan' FROM events WHERE event = 'searched';

-- Comparing and casting
SELECT properties->'total' FROM events WHERE properties->'total' > '10';
SELECT properties->'total' FROM events WHERE properties->'total' > '10.0'::jsonb;
SELECT properties->'total' FROM events WHERE properties->'total' > to_jsonb(10);
SELECT properties->>'total' FROM events WHERE (properties->'total')::numeric > 10;
SELECT properties->>'total' FROM events WHERE (properties->>'total')::float > 10.0;
SELECT properties->>'total' FROM events WHERE properties->>'total' > '20';
SELECT properties->>'total' FROM events WHERE properties->'total' = '20';
SELECT properties->>'total' FROM events WHERE properties->>'total' = '20';
SELECT sum((properties->'total')::int) FROM events;
SELECT uuid, (properties->'total')::int, (properties->'total')::bigint, (properties->'total')::real, (properties->'total')::float8 FROM events WHERE properties ? 'total';
SELECT uuid, (properties->'quantity')::smallint FROM events WHERE event = 'order placed';
SELECT uuid, (properties->'enabled')::boolean FROM events WHERE jsonb_typeof(properties->'enabled') = 'boolean';
SELECT uuid, (properties->>'paid')::boolean FROM events WHERE event = 'payment made';
SELECT uuid, (properties->'plan')::text, length((properties->'plan')::text) FROM events WHERE properties ? 'plan';
SELECT count(*) FROM events WHERE properties->'plan' = '"pro"';
SELECT uuid FROM events WHERE properties->'plan' IN ('"free"', 'null', '""');
SELECT uuid FROM events WHERE properties->'amount' = 'null'::jsonb;
SELECT uuid FROM events WHERE properties->'tags' = '[]' OR properties->'filters' = '{}';
SELECT properties->'amount', properties->'amount' > '1', properties->'amount' < '"a"' FROM events WHERE properties ? 'amount';
SELECT properties->'amount' AS amount FROM events WHERE properties ? 'amount' ORDER BY 1, uuid;
SELECT properties->'tags' AS tags FROM events WHERE properties ? 'tags' ORDER BY 1 DESC, uuid;
SELECT properties->'plan', count(*) FROM events GROUP BY 1;
SELECT count(DISTINCT properties->'total'), count(DISTINCT properties->>'total'), count(properties->'amount'), count(properties->>'amount') FROM events;
SELECT uuid, properties::jsonb->>'plan', properties::json->>'plan', properties::text::jsonb->'total' FROM events;
SELECT uuid, (properties->>'items')::jsonb->0->>'sku', (properties->>'tags')::json->>0 FROM events;
SELECT '{"b":1,  "aa":2,"a":3,"b":4}'::jsonb, '{"b":1,  "aa":2,"a":3,"b":4}'::json, '{"b":1,"b":4}'::json->'b';
SELECT '[1e2, 1.50, -0, 1E-2, "\u00e9\n\/"]'::jsonb, ' null '::jsonb, '1.0'::jsonb = '1'::jsonb;
SELECT '{"a": [1,   2]}'::json->>'a', '{"a": [1,   2]}'::jsonb->>'a', '{"a": [1,   2]}'::json#>'{a,1}', '{"a": [1,   2]}'::json#>>'{a,0}';

-- Existence and containment
SELECT uuid, properties ? 'plan', properties ? 'total', properties ? 'sku' FROM events;
SELECT uuid FROM events WHERE properties->'tags' ? 'sale';
SELECT uuid FROM events WHERE properties->'plan' ? 'pro';
SELECT event, count(*) FROM events WHERE properties ?| ARRAY['total', 'amount'] GROUP BY 1;
SELECT uuid FROM events WHERE properties ?& '{total,plan,coupon}';
SELECT count(*) FILTER (WHERE properties ?& '{}'), count(*) FILTER (WHERE properties ?| '{}') FROM events;
SELECT uuid FROM events WHERE properties @> '{"plan":"pro"}';
SELECT uuid FROM events WHERE properties @> '{"total":20}';
SELECT uuid FROM events WHERE properties @> '{"items":[{"sku":"A-1"}]}';
SELECT uuid FROM events WHERE properties @> '{"tags":["mobile","new"]}';
SELECT uuid, properties @> '{"tags":[]}', properties @> '{"tags":"sale"}', properties->'tags' @> '"sale"', properties @> '{"plan":null}', properties @> '{}' FROM events;
SELECT uuid FROM events WHERE '{"currency":"EUR"}' <@ properties;
SELECT uuid FROM events WHERE properties->'tags' <@ '["new","web","sale"]';
SELECT uuid FROM events WHERE properties @> jsonb_build_object('plan', 'team', 'quantity', 5);

-- Kinds and lengths
SELECT jsonb_typeof(properties->'amount'), count(*) FROM events GROUP BY 1;
SELECT uuid, json_typeof(properties::json->'filters'), json_array_length(properties::json->'tags') FROM events;
SELECT uuid, jsonb_array_length(properties->'tags'), jsonb_array_length(properties->'items') FROM events;
SELECT sum((properties->'amount')::numeric) FROM events WHERE jsonb_typeof(properties->'amount') = 'number';
SELECT properties->>'amount', pg_input_is_valid(properties->>'amount', 'numeric'), pg_input_is_valid(properties->>'amount', 'integer'), pg_input_is_valid(properties->>'amount', 'boolean') FROM events WHERE properties ? 'amount';
SELECT sum(CASE WHEN pg_input_is_valid(properties->>'amount', 'numeric') THEN (properties->>'amount')::numeric END) FROM events;
SELECT pg_input_is_valid('2025-02-29', 'date'), pg_input_is_valid('{"a":', 'jsonb'), pg_input_is_valid('2024-02-29 12:00+01', 'timestamptz'), pg_input_is_valid('40000', 'smallint');

-- Expanding to rows
SELECT uuid, jsonb_array_elements_text(properties->'tags') FROM events;
SELECT uuid, jsonb_array_elements(properties->'items')->>'sku' AS sku FROM events;
SELECT tag, count(*) FROM events, jsonb_array_elements_text(properties->'tags') AS tag GROUP BY tag;
SELECT uuid, value FROM events, jsonb_array_elements(properties->'items');
SELECT t.n, t.v, jsonb_typeof(t.v) FROM events, jsonb_array_elements(properties->'mixed') WITH ORDINALITY AS t(v, n) ORDER BY t.n;
SELECT t.* FROM events, jsonb_array_elements_text(properties->'mixed') WITH ORDINALITY t;
SELECT jsonb_object_keys(properties) AS key, count(*) FROM events GROUP BY 1 ORDER BY 2 DESC, 1;
SELECT k, n FROM events, jsonb_object_keys(properties->'config') WITH ORDINALITY AS t(k, n) ORDER BY n;
SELECT key, jsonb_typeof(value), count(*) FROM events, jsonb_each(properties) GROUP BY 1, 2;
SELECT e.distinct_id, s.* FROM events e CROSS JOIN LATERAL jsonb_each_text(e.properties->'$set') s;
SELECT uuid, item->>'sku', json_typeof(item->'price') FROM events, json_array_elements((properties->'items')::json) item;
SELECT uuid, json_array_elements_text((properties->'tags')::json) FROM events;
SELECT j.key, j.value, t.value FROM json_each('{"b": [1,  2], "a": "x"}') j JOIN json_each_text('{"b": [1,  2], "a": "x"}') t USING (key);
SELECT json_object_keys('{"b":1,"a":2,"b":3}');
SELECT uuid, i.* FROM events, jsonb_to_recordset(properties->'items') AS i(sku text, price numeric, quantity int);
SELECT uuid, r.plan, r.total FROM events, jsonb_to_record(properties) AS r(plan text, total numeric) WHERE event = 'order placed';

-- Building and changing
SELECT jsonb_build_object('event', event, 'at', timestamp, 'n', (properties->>'total')::numeric, 'tags', properties->'tags') FROM events;
SELECT json_build_object('event', event, 'day', timestamp::date, 'ok', true), json_build_array(1, distinct_id, NULL) FROM events WHERE event = 'signed up';
SELECT jsonb_build_array(1, 1.50, 2.5::float8, 'x', NULL, ARRAY[1, 2], interval '1 day'), jsonb_build_array(), jsonb_build_object();
SELECT to_jsonb(timestamp), to_jsonb(timestamp::timestamp), to_jsonb(properties->>'reason'), to_json(distinct_id), to_jsonb(warnings) FROM events WHERE event = 'refund requested';
SELECT distinct_id, jsonb_agg(properties->'total' ORDER BY timestamp) FROM events WHERE event = 'order placed' GROUP BY 1;
SELECT json_agg(event ORDER BY timestamp) FROM events WHERE distinct_id = 'user-6';
SELECT jsonb_object_agg(event, n), json_object_agg(event, n ORDER BY event) FROM (SELECT event, count(*) AS n FROM events GROUP BY 1) t;
SELECT row_to_json(t), to_jsonb(t) FROM (SELECT event, count(*) AS n FROM events GROUP BY 1) t;
SELECT uuid, properties - 'items' - '$ip', properties - ARRAY['items', 'tags', '$ip'] FROM events WHERE event = 'order placed';
SELECT uuid, (properties->'tags') - 0, (properties->'tags') - 'new', (properties->'tags') || '"extra"' FROM events WHERE properties ? 'tags';
SELECT (properties->'$set') || '{"plan":"none","z":1}', (properties->'$set') #- '{address,city}' FROM events WHERE properties ? '$set';
SELECT jsonb_set(properties->'$set', '{seats}', '0'), jsonb_set(properties->'$set', '{seats}', '0', false) FROM events WHERE properties ? '$set';
SELECT jsonb_insert(properties->'tags', '{1}', '"x"'), jsonb_strip_nulls(properties - '$ip') FROM events WHERE event = 'signed up';
SELECT jsonb_pretty(properties->'config') FROM events WHERE properties ? 'config';
SELECT uuid, coalesce(properties->'coupon', '"none"'), coalesce(properties->>'coupon', 'none'), nullif(properties->'coupon', 'null') FROM events WHERE event = 'order placed';
SELECT distinct_ids, properties->>'email', (properties->>'seats')::int, properties#>>'{address,city}' FROM persons;
-- A path is read from its column through subqueries, joins, unions and windows.
SELECT uuid, p->>'amount', p->'tags', p#>'{tags,0}', p#>>'{$set,plan}', jsonb_extract_path_text(p, 'tags', '1') FROM (SELECT uuid, properties AS p FROM events ORDER BY uuid LIMIT 50) e;
SELECT a.uuid, b.properties ? 'amount', b.properties @> '{"paid": true}', b.properties->>'amount' FROM events a LEFT JOIN events b ON a.uuid = b.uuid AND b.properties->'amount' = a.properties->'amount';
SELECT uuid, properties ? 'tags', properties @> '{}', properties @> '{"tags": [], "paid": true}', properties @> '{"note": null}', properties @> '[]' FROM events;
WITH twice AS (SELECT uuid, properties FROM events UNION ALL SELECT uuid, properties FROM events) SELECT uuid, properties->>'note', count(properties->'amount') OVER (PARTITION BY uuid) FROM twice;
SELECT uuid, key, properties->key, properties->'$set' FROM events, unnest(ARRAY['amount', 'tags']) key;
