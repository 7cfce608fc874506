-- Length, case and order
SELECT DISTINCT distinct_id, length(distinct_id), char_length(distinct_id), character_length(distinct_id), octet_length(distinct_id), bit_length(distinct_id) FROM events;
SELECT upper(properties->>'query'), lower(properties->>'query'), length(properties->>'query'), reverse(properties->>'query') FROM events WHERE event = 'searched';
SELECT upper(properties->>'reason'), initcap(properties->>'reason') FROM events WHERE event = 'refund requested';
SELECT DISTINCT initcap(event), initcap(distinct_id), upper(distinct_id) FROM events;
SELECT upper('straße'), lower('ΟΔΟΣ'), initcap('two_words o''clock 1st x-ray');
SELECT DISTINCT distinct_id FROM events ORDER BY distinct_id;
SELECT event FROM events GROUP BY event ORDER BY lower(event) DESC;
SELECT event FROM events GROUP BY event ORDER BY event COLLATE "C";
SELECT min(distinct_id), max(distinct_id), min(properties->>'plan'), max(properties->>'plan') FROM events;
SELECT DISTINCT distinct_id FROM events WHERE distinct_id BETWEEN 'anon-2' AND 'user-3';
SELECT 'a' < 'B', 'a ' = 'a', '' < ' ', 'é' > 'z', greatest('a', 'B', NULL), '' IS NULL;

-- Joining
SELECT event || ':' || (properties->>'plan'), concat(event, ':', properties->>'plan'), concat_ws(':', event, properties->>'plan', properties->>'currency') FROM events;
SELECT 'at ' || timestamp, timestamp::date || '', 'n=' || length(event), 1.50 || 'x', 'is ' || (event = 'searched') FROM events;
SELECT concat(1, true, NULL, 2.50, 1.5::float8, date '2024-02-29', ARRAY[1, 2]), concat(NULL), concat_ws(NULL, 'a'), concat_ws(',', NULL, '', 'a');
SELECT format('%s did %s at %s', distinct_id, event, timestamp) FROM events;
SELECT format('%I = %L', event, properties->>'reason'), format('[%s]', properties->>'amount') FROM events WHERE event IN ('refund requested', 'searched');
SELECT format('%2$s %1$s %%', 'a', 'b'), format('|%5s|%-5s|', 'é', 12), format('%L', NULL), format('%s', true);
SELECT quote_literal(properties->>'reason'), quote_nullable(properties->>'amount') FROM events WHERE event = 'refund requested';
SELECT quote_ident('plan'), quote_ident('Plan'), quote_ident('order'), quote_ident('a"b'), quote_ident('1a');
SELECT repeat('#', count(*)::int), repeat('x', -1), event FROM events GROUP BY event;

-- Parts
SELECT DISTINCT left(distinct_id, 2), left(distinct_id, -2), right(distinct_id, 3), right(distinct_id, -3), left(distinct_id, 0) FROM events;
SELECT DISTINCT substring(distinct_id FROM 2 FOR 3), substring(distinct_id FROM 3), substring(distinct_id FOR 2), substring(distinct_id, 2, 2) FROM events;
SELECT DISTINCT substr(distinct_id, 0, 3), substr(distinct_id, -1, 3), substr(distinct_id, -2), substr(distinct_id, 50), substr(distinct_id, 2, 0) FROM events;
SELECT DISTINCT position('-' IN distinct_id), strpos(distinct_id, 'ser'), strpos(distinct_id, ''), position('zz' IN distinct_id) FROM events;
SELECT split_part(properties->>'email', '@', 1), split_part(properties->>'email', '@', 2), split_part(properties->>'email', '.', -1), split_part(properties->>'email', '', 1) FROM events WHERE event = 'signed up';
SELECT DISTINCT overlay(distinct_id PLACING '***' FROM 2 FOR 2), overlay(distinct_id PLACING 'é' FROM 1) FROM events;
SELECT trim(properties->>'reason'), btrim(properties->>'reason', E' \n'), ltrim(properties->>'reason'), rtrim(properties->>'reason', 'etx.') FROM events WHERE event = 'refund requested';
SELECT DISTINCT trim(LEADING '$' FROM event), trim(TRAILING 'de' FROM event), trim(BOTH 'sd' FROM event), trim(FROM event) FROM events;
SELECT DISTINCT lpad(distinct_id, 9, '.-'), rpad(distinct_id, 9), lpad(distinct_id, 3), rpad(distinct_id, -1, 'x'), lpad(distinct_id, 9, '') FROM events;
SELECT DISTINCT replace(event, ' ', '_'), replace(event, '', 'x'), translate(event, 'aeiou$', 'AE') FROM events;
SELECT DISTINCT event, starts_with(event, '$'), event ^@ 's' FROM events;
SELECT DISTINCT ascii(distinct_id), chr(ascii(distinct_id) + 1), ascii('') FROM events;
SELECT DISTINCT distinct_id::varchar(4), distinct_id::varchar, CAST(event AS character varying(6)) FROM events;
SELECT 'ab'::char(4), length('ab'::char(4)), 'ab'::char(4) || '|', 'ab'::char(4) = 'ab ', 'abc'::char;

-- Hashes and encodings
SELECT DISTINCT md5(distinct_id), encode(sha256(convert_to(distinct_id, 'UTF8')), 'hex') FROM events;
SELECT DISTINCT encode(convert_to(distinct_id, 'UTF8'), 'base64'), distinct_id::bytea FROM events;
SELECT convert_from(decode('w6k=', 'base64'), 'UTF8'), decode('00ff', 'hex'), length('\x00ff'::bytea), encode(repeat('a', 60)::bytea, 'base64');
SELECT uuid::uuid, upper(uuid)::uuid::text = uuid, replace(uuid, '-', '')::uuid FROM events WHERE event = 'searched';

-- LIKE
SELECT DISTINCT event FROM events WHERE event LIKE '$%' OR event LIKE '%ed';
SELECT DISTINCT distinct_id, distinct_id LIKE '_ser-_', distinct_id LIKE '____-8', distinct_id NOT LIKE 'user%', distinct_id ILIKE 'ÜSER%' FROM events;
SELECT properties->>'coupon', properties->>'coupon' LIKE '50%_OFF', properties->>'coupon' LIKE '50\%\_OFF', properties->>'coupon' LIKE '50!%!_OFF' ESCAPE '!' FROM events WHERE properties ? 'coupon';
SELECT properties->>'reason', properties->>'reason' LIKE '%\\%', properties->>'reason' LIKE 'C:\t%' ESCAPE '', properties->>'reason' LIKE '\l\a\t\e', properties->>'reason' LIKE '%text__' FROM events WHERE event = 'refund requested';
SELECT properties->>'query', properties->>'query' LIKE 'a.b*c (d) [e]%', properties->>'query' ILIKE '%éclair _', properties->>'query' NOT ILIKE '%COTTON%' FROM events WHERE event = 'searched';
SELECT DISTINCT event, event ~~ 's%', event ~~* 'f%', event !~~ '%e%', event !~~* '%U%' FROM events;
SELECT uuid FROM events WHERE properties->>'email' ILIKE distinct_id || '@%';
SELECT DISTINCT event FROM events WHERE event LIKE ANY (ARRAY['order%', '%up']) OR event ILIKE ALL (ARRAY['f%', '%used']);
SELECT uuid FROM events WHERE properties::text LIKE '%"plan": "pro"%';
SELECT DISTINCT event, event SIMILAR TO '(order|payment) %', event SIMILAR TO 's[a-z]+', event NOT SIMILAR TO '$_{8}', event SIMILAR TO 's.*' FROM events;

-- Regular expressions
SELECT DISTINCT distinct_id, distinct_id ~ '^user-\d$', distinct_id ~* '^USER', distinct_id !~ '[1-3]', distinct_id !~* 'ÜSER' FROM events;
SELECT DISTINCT distinct_id, distinct_id ~ '^\w+-', distinct_id ~ '^[[:alpha:]]+-[[:digit:]]$', distinct_id ~ '^[a-z]{4}', distinct_id ~ '^[[:upper:]]' FROM events;
SELECT DISTINCT event, event ~ '\yup\y', event ~ '\bup\b', event ~ '\mp', event ~ 'ed\M', event ~ '(?i)^FEATURE' FROM events;
SELECT E'a\nb' ~ 'a.b', E'a\nb' ~ '^b', E'a\n' ~ 'a$', E'a\nb' ~ '(?n)^b', 'a]' ~ '^[]a]+$', '&' ~ '[a&&b]', '[' ~ '[[a]', 'a{b' ~ 'a{b';
SELECT substring(properties->>'$current_url' FROM '^https?://([^/:?#]+)') AS host, count(*) FROM events WHERE event = '$pageview' GROUP BY 1;
SELECT substring(properties->>'$current_url' FROM '\d+'), substring(properties->>'$current_url', '#(.*)$'), substring(properties->>'$current_url' FROM '(?:docs|blog)/(\w+)') FROM events WHERE event = '$pageview';
SELECT substring('signed up' SIMILAR '%#"u_#"' ESCAPE '#'), substring('abc' FROM '(x)?b'), substring('abc' FROM 'x*');
SELECT DISTINCT substring(event FROM 'sign|signed|signed up'), regexp_replace(event, 'pay|payment', '*') FROM events;
SELECT regexp_match('pageviews', '(page|pageview)(s|view)?'), regexp_match('order123', '(.*?)(\d+)'), regexp_match('order123', '(.*)(\d+)');
SELECT regexp_match(properties->>'email', '^([^@+]+)(\+[^@]*)?@(.+)$') FROM events WHERE event = 'signed up';
SELECT (regexp_match(properties->>'$current_url', 'UTM_SOURCE=([^&]*)', 'i'))[1] AS source, count(*) FROM events GROUP BY 1;
SELECT uuid, regexp_matches(properties->>'$current_url', '[?&]([^=&]+)=([^&#]*)', 'g') FROM events;
SELECT uuid, (regexp_matches(properties->>'$current_url', '/(\d+)'))[1] FROM events;
SELECT regexp_replace(properties->>'$current_url', '\d+', ':id'), regexp_replace(properties->>'$current_url', '\d+', ':id', 'g') FROM events WHERE event = '$pageview';
SELECT regexp_replace(properties->>'email', '^(.).*@(.*)$', '\1***@\2'), regexp_replace(properties->>'email', 'EXAMPLE', '<\&> $1 \\', 'gi') FROM events WHERE event = 'signed up';
SELECT regexp_replace(properties->>'reason', '\s+', ' ', 'g'), regexp_replace(properties->>'reason', '[^\w ]', '', 'g') FROM events WHERE event = 'refund requested';
SELECT regexp_replace('abc', 'x*', '-', 'g'), regexp_replace('abc', 'b*', '-', 'g'), regexp_replace('a.b.c', '\.', '-', 1, 2), regexp_replace('abc', 'b', NULL);
SELECT regexp_split_to_array(properties->>'query', '\s+'), regexp_split_to_array(properties->>'query', '') FROM events WHERE event = 'searched';
SELECT word, count(*) FROM events, regexp_split_to_table(lower(event), '[^a-z]+') AS word GROUP BY 1;
SELECT DISTINCT regexp_count(event, 'e'), regexp_like(event, '^F', 'i'), regexp_instr(event, 'e', 1, 2), regexp_substr(event, '[a-z]+', 1, 2), event FROM events;
SELECT uuid, string_to_table(properties->>'$current_url', '/') FROM events WHERE distinct_id = 'user-3';
SELECT lower(nullif(trim(properties->>'plan'), '')) AS plan, count(*) FROM events GROUP BY 1;
