-- Names of columns
SELECT 1, 'a', NULL, 1 + 1, -1, (2), 'a' || 'b';
SELECT true, false, NOT true, NULL::int, 1::bigint, '1'::numeric(3, 1), 1::double precision, 'a'::varchar, CAST(1 AS boolean);
SELECT date '2024-01-01', timestamp '2024-01-01', timestamp with time zone '2024-01-01', time '01:02', interval '1 day', '2024-01-01'::timestamp without time zone, int4 '1';
SELECT event::text, (event), e.event, length(event)::text, (event || '')::varchar, (properties->>'quantity')::int::bigint FROM events e;
SELECT CASE WHEN true THEN event END, CASE WHEN false THEN 'x' ELSE event END, coalesce(event, ''), nullif(event, ''), greatest(event, 'p'), ARRAY[event], (ARRAY[event])[1] FROM events;
SELECT trim(event), trim(LEADING FROM event), substring(event FROM 1 FOR 2), position('e' IN event), extract(year FROM timestamp), timestamp AT TIME ZONE 'UTC' FROM events;
SELECT count(*), count(*), count(*) + 0, max(event), max(distinct_id), EXISTS (SELECT 1) FROM events;
SELECT event, event, uuid AS event FROM events;
SELECT * FROM (SELECT count(*), count(DISTINCT event), 1, 2 FROM events) t;
SELECT count, "?column?" FROM (SELECT count(*), 1 + 1 FROM events) t;
SELECT event AS "Event Name", event AS MixedCase, event "a""b", event AS "événement", event AS "a.b", event AS "select" FROM events;
SELECT event AS from, uuid AS order, distinct_id name, 1 AS user, 2 value, 3 AS day FROM events;
SELECT 1 AS a_name_that_is_longer_than_the_sixty_three_bytes_that_an_identifier_may_have;
SELECT "A", a FROM (SELECT event AS "A", uuid AS a FROM events) t;
SeLeCt EVENT, Events.Distinct_Id, COUNT(*) FrOm EVENTS gRoUp By 1, 2;
SELECT public.events.event, pg_catalog.lower(events.distinct_id), 1::pg_catalog.int8 FROM public.events;
SELECT a, b, event FROM events AS t(a, b);
SELECT t.*, t.* FROM (SELECT event, uuid FROM events) t;
SELECT * FROM generate_series(1, 2), generate_series(1, 2) g, generate_series(1, 2) h(n), lower('A');

-- Literals and comments
SELECT 'it''s', 'back\slash', E'tab\there\\ \'q\' \u00e9 \x41 \101', $$dollar 'quoted'$$, $tag$a $$ b$tag$, U&'caf\00e9';
SELECT 'one '
  'string';
SELECT /* a /* nested */ comment */ event, '--not a comment', 'a;b', '/* nor this */' -- to the end of the line
FROM events;
SELECT 1+-2, 2*-3, 1- -1, 3<-1, 1!=2, 1<>1, + 4;
SELECT uuid FROM events WHERE properties->>'$browser'='Chrome'AND(event)='$pageview';

-- Precedence
SELECT 2 + 3 * 4, 10 - 3 - 2, 100 / 10 / 5, 7 % 4 * 2, 2 * 3 ^ 2, 1 + 2 << 1, 1 | 2 & 4, 6 # 3 + 1;
SELECT 'n' || 1 + 2, 1 + 2 || 'n', 'a' || 'b' = 'ab', 'ab' LIKE 'a' || '%', -2.5::int, - 3 % 2;
SELECT true OR false AND false, NOT false AND false, NOT 1 = 2, NOT NULL IS NULL, 1 = 1 IS TRUE, 1 = NULL IS NULL;
SELECT 1 BETWEEN 0 AND 2 AND false, 1 + 1 IN (2), 2 BETWEEN 1 AND 3 = true, 1 IS DISTINCT FROM 2 AND false, 1 IN (1) IS NOT FALSE;
SELECT uuid, properties->>'plan' || '!', properties->>'plan' IS NULL, properties->>'plan' IN ('pro'), properties->>'plan' LIKE 'p%', NOT properties ? 'plan' FROM events;
SELECT uuid, properties->>'plan'::text, properties->'tags'->>0 + 1, properties->'tags' ? 'sale' = true FROM events;
SELECT uuid FROM events WHERE event = 'searched' OR event = 'signed up' AND properties->>'plan' = 'pro' AND NOT distinct_id = 'user-2';
SELECT timestamp + interval '1 day' * 2, timestamp AT TIME ZONE 'UTC' + interval '1 day', timestamp::date::text || '!' FROM events;

-- Nulls and truth
SELECT a, b, a AND b, a OR b, NOT a, a = b, a IS DISTINCT FROM b, a < b FROM (VALUES (true), (false), (NULL)) x(a), (VALUES (true), (false), (NULL)) y(b);
SELECT DISTINCT p, p IS TRUE, p IS NOT TRUE, p IS FALSE, p IS NOT FALSE, p IS UNKNOWN, p IS NOT UNKNOWN, p ISNULL, p NOTNULL FROM (SELECT properties->>'plan' = 'pro' AS p FROM events) t;
SELECT count(*) FILTER (WHERE properties->>'plan' <> 'pro'), count(*) FILTER (WHERE properties->>'plan' IS DISTINCT FROM 'pro'), count(*) FILTER (WHERE properties->>'plan' = NULL) FROM events;
SELECT DISTINCT properties->>'plan', properties->>'plan' IN ('pro', NULL), properties->>'plan' NOT IN ('pro', NULL), properties->>'plan' NOT IN ('pro', 'free', 'team', 'x') FROM events;
SELECT DISTINCT p = p, p <> p, p = 'pro' OR p <> 'pro', p = 'pro' AND p = 'free', p IN ('pro') AND p IN ('free'), p LIKE '%', p ~ '.*', length(p) * 0 FROM (SELECT properties->>'plan' AS p FROM events) t;
SELECT DISTINCT q, q BETWEEN 5 AND 1, q BETWEEN SYMMETRIC 5 AND 1, q NOT BETWEEN 1 AND 5, q BETWEEN 3 AND NULL FROM (SELECT (properties->>'quantity')::int AS q FROM events) t;
SELECT DISTINCT CASE properties->>'plan' WHEN 'pro' THEN 1 WHEN NULL THEN 2 WHEN 'free' THEN 2.5 END FROM events;
SELECT uuid, num_nulls(properties->>'plan', properties->'plan'), num_nonnulls(properties->>'total', properties->>'amount', 1) FROM events;
SELECT NULL + 1, NULL || 'a', length(NULL), NULL = NULL, coalesce(NULL, NULL), NULL::jsonb->'a', NULL::timestamptz + interval '1 day';
SELECT uuid FROM events WHERE 't' AND (properties->>'paid')::bool;

-- Rows
SELECT (1, 2) < (1, 3), (1, NULL) = (2, 1), (1, NULL) = (1, 1), (1, NULL) < (2, 0), ROW(1, NULL) IS NULL, ROW(1, NULL) IS NOT NULL, (1, NULL) IS DISTINCT FROM (1, NULL);
SELECT uuid FROM events WHERE (timestamp, uuid) > ('2025-01-01 00:00Z', '') ORDER BY timestamp, uuid LIMIT 5;
SELECT uuid FROM events WHERE (event, distinct_id) IN (('signed up', 'user-1'), ('searched', 'user-6'));
SELECT ROW(event, properties->>'plan', 1.50)::text FROM events WHERE event = 'signed up';
VALUES (1, 'a', NULL), (2.5, NULL, date '2024-02-29');
VALUES (3), (1), (NULL), (2) ORDER BY column1 DESC LIMIT 3;
WITH t AS (SELECT DISTINCT event FROM events) TABLE t;

-- Order and limits
SELECT uuid FROM events ORDER BY timestamp DESC LIMIT 5 OFFSET 3;
SELECT uuid FROM events ORDER BY timestamp OFFSET 68;
SELECT uuid FROM events ORDER BY timestamp OFFSET 2 ROWS FETCH NEXT 3 ROWS ONLY;
SELECT uuid FROM events ORDER BY timestamp FETCH FIRST ROW ONLY;
SELECT count(*) FROM (SELECT event FROM events ORDER BY event FETCH FIRST 4 ROWS WITH TIES) t;
SELECT ALL uuid FROM events ORDER BY uuid LIMIT ALL;
SELECT uuid FROM events ORDER BY uuid LIMIT NULL OFFSET NULL;
SELECT uuid FROM events ORDER BY uuid OFFSET '1' LIMIT 1 + 1.5;
SELECT uuid FROM events ORDER BY event = 'searched' DESC, properties->>'plan' DESC, -length(event), timestamp;
SELECT uuid FROM events ORDER BY timestamp USING >;
SELECT uuid, event FROM events ORDER BY 1 + 1, timestamp;
SELECT event FROM (SELECT event FROM events ORDER BY timestamp LIMIT 10) t WHERE event <> '$pageview';
((SELECT DISTINCT event FROM events)) ORDER BY event;
