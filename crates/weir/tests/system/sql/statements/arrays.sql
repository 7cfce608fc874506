-- Literals and printing
SELECT ARRAY[1, 2, NULL], ARRAY[1, 2.50], ARRAY[1, 3000000000], ARRAY[1.5::float8], ARRAY[true, false], ARRAY[]::text[];
SELECT ARRAY['a b', '', 'NULL', NULL, 'x,y', 'q"', 'b\', '{}', 'é'];
SELECT '{ a , "b c" ,NULL,"NULL",d\,e}'::text[], '{1, 2}'::int[], '{}'::numeric[], '{2024-02-29}'::date[];
SELECT ARRAY[timestamp], ARRAY[timestamp::date], ARRAY[timestamp - timestamptz '2024-01-01 00:00Z'], ARRAY[properties->'plan'] FROM events WHERE event = 'signed up';
SELECT ARRAY[1.5, 2.5]::int[], ARRAY['1', '2']::bigint[], ARRAY[1, 2]::text, ARRAY[1, 2]::text[];
SELECT uuid, ARRAY(SELECT jsonb_array_elements_text(properties->'tags')) FROM events;
SELECT ARRAY(SELECT DISTINCT event FROM events ORDER BY 1), ARRAY(SELECT 1 WHERE false);

-- Subscripts and sizes
SELECT distinct_ids, distinct_ids[1], distinct_ids[2], distinct_ids[0] IS NULL, distinct_ids[-1] IS NULL, distinct_ids[cardinality(distinct_ids)] FROM persons;
SELECT distinct_ids[1:1], distinct_ids[2:], distinct_ids[:5], distinct_ids[2:1], distinct_ids[-1:1] FROM persons;
SELECT cardinality(distinct_ids), array_length(distinct_ids, 1), array_lower(distinct_ids, 1), array_upper(distinct_ids, 1), array_ndims(distinct_ids), array_dims(distinct_ids) FROM persons;
SELECT warnings, cardinality(warnings), array_length(warnings, 1), warnings = '{}', count(*) FROM events GROUP BY 1;
SELECT (string_to_array(properties->>'$current_url', '/'))[4] AS section, count(*) FROM events WHERE event = '$pageview' GROUP BY 1;

-- Searching and comparing
SELECT distinct_ids FROM persons WHERE 'anon-1' = ANY (distinct_ids);
SELECT count(*) FROM events WHERE 'future_timestamp' <> ALL (warnings);
SELECT uuid FROM events WHERE event = ANY ('{searched,"signed up"}');
SELECT uuid FROM events WHERE (properties->>'quantity')::int >= ALL (ARRAY[2, 4.5]);
SELECT 1 = ANY (ARRAY[2, NULL]), 1 = ANY (ARRAY[1, NULL]), 1 <> ALL (ARRAY[2, NULL]), NULL::int = ANY ('{}'), NULL::int = ALL ('{}'), 1 = ANY (NULL::int[]);
SELECT distinct_ids, distinct_ids @> ARRAY['user-1'], distinct_ids <@ '{user-4,user-2,anon-2}', distinct_ids && ARRAY['anon-3', 'user-4'], distinct_ids @> '{}' FROM persons;
SELECT ARRAY[1, NULL] = ARRAY[1, NULL], ARRAY[1, NULL] @> ARRAY[NULL::int], ARRAY[1, 2] < ARRAY[1, 2, 0], ARRAY[1, NULL] > ARRAY[1, 9], ARRAY[1.0] = ARRAY[1.00];
SELECT distinct_ids FROM persons ORDER BY distinct_ids DESC;
SELECT DISTINCT event, array_position(ARRAY['$pageview', 'signed up', 'order placed'], event) AS step FROM events ORDER BY step, event;
SELECT array_position(ARRAY[1, NULL, 1], NULL), array_position(ARRAY[1, NULL, 1], 1, 2), array_positions(ARRAY[1, NULL, 1], 1), array_positions(ARRAY[1], 2);

-- Changing
SELECT distinct_ids || 'x'::text, 'x'::text || distinct_ids, distinct_ids || ARRAY['y'], distinct_ids || '{z}', distinct_ids || NULL::text[] FROM persons;
SELECT array_append(distinct_ids, NULL), array_prepend('x', distinct_ids), array_cat(distinct_ids, distinct_ids), array_append(NULL::int[], 1) FROM persons;
SELECT array_remove(ARRAY[properties->>'plan', properties->>'currency'], NULL), array_replace(ARRAY[properties->>'plan', event], 'pro', 'paid') FROM events WHERE event = 'order placed';
SELECT array_remove(ARRAY[1, 2, 1], 1), trim_array(ARRAY[1, 2, 3], 1), array_fill(0, ARRAY[3]);
SELECT array_to_string(distinct_ids, ', '), array_to_string(ARRAY[1, NULL, 3], '-'), array_to_string(ARRAY[1, NULL, 3], '-', '?'), array_to_json(distinct_ids) FROM persons;
SELECT string_to_array('a,,b,', ','), string_to_array('', ','), string_to_array('aé', NULL), string_to_array('ab', ''), string_to_array('a,-,b', ',', '-');

-- To and from rows
SELECT unnest(distinct_ids), is_identified FROM persons;
SELECT id, n FROM persons, unnest(distinct_ids) WITH ORDINALITY AS u(id, n);
SELECT w, count(*) FROM events LEFT JOIN LATERAL unnest(warnings) w ON true GROUP BY 1;
SELECT unnest(ARRAY[1, 2, 3]), unnest(ARRAY['a', NULL]), generate_series(1, 4);
SELECT * FROM unnest(ARRAY[1, 2, 3], ARRAY['a', 'b']) AS t(n, letter);
SELECT i, distinct_ids[i] FROM persons, generate_subscripts(distinct_ids, 1) i;
SELECT u.id, count(e.uuid) FROM persons p CROSS JOIN unnest(p.distinct_ids) u(id) JOIN events e ON e.distinct_id = u.id GROUP BY 1;
SELECT event, array_agg(DISTINCT properties->>'plan' ORDER BY properties->>'plan') FROM events GROUP BY 1;
SELECT distinct_id, (array_agg((properties->>'total')::numeric ORDER BY timestamp))[1:2] FROM events WHERE event = 'order placed' GROUP BY 1;
SELECT distinct_id FROM events GROUP BY 1 HAVING array_agg(event ORDER BY timestamp) @> ARRAY['signed up', 'searched'];
SELECT min(distinct_ids), max(distinct_ids) FROM persons;
SELECT generate_series(10, 1, -4), generate_series(1::bigint, 2), generate_series(0, 1, 0.25);
SELECT count(*) FROM generate_series(5, 1);
SELECT generate_series(1, 3) AS n, event FROM events WHERE event = '$identify' ORDER BY n DESC, uuid LIMIT 4;
