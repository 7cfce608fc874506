-- Operators that run into a sign.
SELECT 1<-1, 2*-1, 3<>-3, 4>=-4, 5=-5, '[1,2]'::jsonb->>-1, '[1,2]'::jsonb->-1, 6/-2, 1- -1, 8<=-8, 1+-1;
SELECT -2 ^ 2, @ -5 + 1, ~ 1 + 1, 'ab' ~ 'a' AND 'b' !~ 'a', 1 ISNULL, NULL NOTNULL;
-- Words that other dialects reserve.
SELECT top.event, semi.event AS sample, 1 AS interval FROM events top JOIN events semi USING (uuid);
SELECT count(*) FROM events anti JOIN persons qualify ON true;
TABLE persons LIMIT 0;
-- Times beyond the calendar's years can be moved and printed.
SELECT t, t::date, t > '2026-01-01', to_json(t) FROM (VALUES (timestamptz '9999-07-01 12:00Z' + interval '17520 hours'), (timestamptz '0001-03-01 00:00Z' - interval '17520 hours')) AS v(t);
-- The elements of an array stay in order.
SELECT uuid, (SELECT t FROM unnest(string_to_array(uuid, '-')) t LIMIT 1), ARRAY(SELECT t FROM unnest(string_to_array(uuid, '-')) t WHERE t NOT IN (SELECT event FROM events)) FROM events;
SELECT n, sum(x) FROM (VALUES (100), (600), (70)) v(n), LATERAL (SELECT x FROM generate_series(1, n) x LIMIT 3) s GROUP BY 1;
SELECT n, (SELECT x FROM generate_series(900, 1, -1) x WHERE x < n LIMIT 1), (SELECT x FROM (VALUES (7), (3), (5)) w(x) WHERE x < n LIMIT 1) FROM (VALUES (6), (600)) v(n);
WITH top AS (SELECT distinct_id, count(*) AS c FROM events GROUP BY 1 ORDER BY 2 DESC, 1) SELECT distinct_id, c FROM top CROSS JOIN (SELECT count(*) FROM events) z LIMIT 2;
SELECT count(t), count(*) FROM events LEFT JOIN jsonb_each(properties->'$set') t ON true;
SELECT to_jsonb(s), to_jsonb(t) FROM (SELECT 1 AS a) s FULL JOIN (SELECT 2 AS a) t USING (a) ORDER BY s;
-- Sampling takes whole groups, and each row by itself. A failure by chance is rarer than one in a million.
SELECT coalesce(bool_and(c = 50), true) FROM (SELECT count(*) AS c FROM generate_series(1, 5000) x GROUP BY x % 100 HAVING random() < 0.5) t;
SELECT count(*) BETWEEN 400 AND 600, sum(random()) <> sum(random()) FROM generate_series(1, 1000) a, generate_series(1, 1) b WHERE random() < 0.5;
-- A subquery can be the guard.
SELECT CASE WHEN (SELECT x) = 0 THEN 0 ELSE (SELECT sum(g / x) FROM generate_series(1, 2) g) END FROM (VALUES (0), (1)) v(x);
SELECT count(*) FROM events WHERE event = (SELECT 'order placed') AND (properties->>'amount')::numeric > 0;
SELECT x = 'b' AND x ~ p FROM (VALUES ('a', '('), ('b', 'b')) v(x, p);
SELECT lag(sum(1), NULL) OVER () FROM events;
SELECT 1.1::numeric UNION ALL SELECT 1::real UNION ALL SELECT 2::float8;
SELECT a FROM (SELECT 1 AS a) s JOIN (SELECT 1.0 AS a) t USING (a);
-- Ranges.
SELECT x, count(*) OVER (ORDER BY x RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM (VALUES (9223372036854775807), (9223372036854775806), (NULL), (1)) v(x);
SELECT t, count(*) OVER w, sum(extract(hour FROM t)) FILTER (WHERE extract(minute FROM t) = 0) OVER w FROM generate_series(timestamptz '2024-11-01', '2024-11-06', '10 minutes') t WINDOW w AS (ORDER BY t DESC RANGE BETWEEN '1 day' PRECEDING AND '2 hours' PRECEDING);
SELECT n, sum(n) OVER (ORDER BY n ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING), avg(n) OVER (ORDER BY n ROWS 300 PRECEDING) FROM generate_series(1, 600) n;
-- How long a match is.
SELECT regexp_match('ab', '(x){0}(a)'), regexp_match('ab', '(a)(x){0}'), regexp_match('/ab/cd/', '/(?:a|b).*?/'), regexp_match('abb', 'a{1,1}b*?'), regexp_match('aaa', 'a{2}?a*');
SELECT substring('xaxbx' SIMILAR '%#"x_#"%' ESCAPE '#'), regexp_match('xabb', '(x)(?:a?(?:ab)?)(b*)'), 'οδος' ~* 'ΟΔΟΣ', 'ſ' ~* 's';
SELECT width_bucket(0.3::float8, 0, 0.9, 3), width_bucket(19.99::float8, 0, 99.95, 5);
-- A float's digits never lie halfway to the next float.
SELECT (n || 'e' || e)::float8::text, (-n || 'e' || e)::float4::text, to_json((n || 'e' || e)::float8)::text FROM generate_series(1, 130) n, generate_series(5, 30) e;
SELECT (2::float8 ^ e + n * 2::float8 ^ (e - 52))::text, (2::float8 ^ (e - 29) + n * 2::float8 ^ (e - 52))::float4::text FROM generate_series(-2, 40) n, generate_series(51, 62) e;
-- Combining marks and joiners are part of no word.
SELECT t ~ 'e\y', t ~ '\Y.\Y', regexp_replace(t, '\m(\w+)\M', '<\1>', 'g'), regexp_split_to_array(t, '\y') FROM (VALUES ('cafe' || chr(769) || 's au lait'), (chr(10084) || chr(65039) || 'love' || chr(8205)), ('a' || chr(8255) || 'b' || chr(917760))) v(t);
-- A collation that comes after a change of case does not affect it.
SELECT upper(t) COLLATE "C" FROM (VALUES ('é'), ('z')) v(t) ORDER BY 1;
SELECT upper(relname), relname ~* '^EV' FROM pg_class WHERE relname = 'events';
-- Each round of a recursive query reads all events again.
WITH RECURSIVE r(t, n) AS (SELECT min(timestamp), 1 FROM events UNION SELECT e.timestamp, n + 1 FROM r JOIN events e ON e.timestamp = r.t JOIN (SELECT timestamp FROM events ORDER BY 1 LIMIT 1) f ON true WHERE n < 4) SELECT n, t FROM r;
WITH RECURSIVE r(id, n) AS (SELECT min(distinct_id), 1 FROM events UNION SELECT b.distinct_id, n + 1 FROM r JOIN events a ON a.distinct_id = r.id JOIN events b USING (event) WHERE n < 4) SELECT id, n FROM r;
