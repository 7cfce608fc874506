-- Literals and result types
SELECT 1, 2147483647, 2147483648, 9223372036854775808, -2147483648, 1.0, 1.50, .5, 5., 1e3, 1.5e-3;
SELECT 1::smallint + 1::smallint, 1::smallint + 1, 1 + 1::bigint, 1 + 1.0, 1 + 1::real, 1::real + 1::real, 1.0 + 1::float8;
SELECT pg_typeof(1)::text, pg_typeof(1.0)::text, pg_typeof(count(*))::text, pg_typeof(sum(1))::text, pg_typeof(sum(1::bigint))::text, pg_typeof(avg(1))::text FROM events;
SELECT 0.1 + 0.2, 0.1::float8 + 0.2::float8, 0.1 + 0.2 = 0.3, 0.1::float8 + 0.2 = 0.3;
SELECT '1234567.89'::float, '1234567.89'::real, '1234567.89'::double precision, '1234567.89'::float(24), '1234567.89'::float(25);
SELECT 1e15::float8, 1e14::float8, 0.0001::float8, 0.00001::float8, 1e6::real, 100000::real, 1.5e300::float8, -(0::float8);
SELECT 0.1::real::float8, 0.1::real::numeric, 0.1::real = 0.1, 16777217::real, (1 / 3::float8)::numeric, 1234567.89::real::numeric;
SELECT 'NaN'::float8, 'Infinity'::float8, '-inf'::real, 'NaN'::float8 = 'NaN'::float8, 'NaN'::float8 > 'Infinity'::float8, 0::float8 = -(0::float8);
SELECT 'NaN'::numeric + 1, 'Infinity'::numeric > 1e100;
SELECT x FROM (VALUES (1::float8), ('NaN'), ('-Infinity'), (NULL), ('Infinity'), (0)) v(x) ORDER BY x;
SELECT ' 12 '::int, '+7'::int, '007'::bigint, ' 1.50 '::numeric, '1e2'::numeric, '.5'::float8, '-0'::numeric;
SELECT true::int, 0::boolean, 5::boolean, 'yes'::boolean, 'OFF'::boolean, ' t '::boolean, true::text;
SELECT 1 + '2', '1.5' * 2.0, '10' > 9, '10' > '9';

-- Rounding
SELECT 2.6::int, 2.5::int, 3.5::int, (-2.5)::int, 2.5::float8::int, 3.5::float8::int, (-0.5)::float8::bigint, 2.5::real::smallint;
SELECT properties->>'total', (properties->>'total')::numeric::int, (properties->>'total')::float8::int FROM events WHERE properties ? 'total';
SELECT t, round(t), round(t, 1), round(t, 4), round(t, -1), round(t, -3) FROM (SELECT (properties->>'total')::numeric AS t FROM events) o WHERE t IS NOT NULL;
SELECT t, trunc(t), trunc(t, 1), trunc(t, -2), ceil(t), ceiling(t), floor(t), sign(t), abs(t) FROM (SELECT (properties->>'total')::numeric AS t FROM events) o WHERE t IS NOT NULL;
SELECT t, round(t), trunc(t), ceil(t), floor(t), sign(t), abs(t) FROM (SELECT (properties->>'load')::float8 AS t FROM events) o WHERE t IS NOT NULL;
SELECT round(5), round(5, 2), floor(5), ceil(5::bigint), trunc(5), sign(-5), abs(-5::smallint), round(-0.4), round(1.005, 2);
SELECT (properties->>'total')::numeric(12, 1), (properties->>'total')::numeric(10), (properties->>'total')::decimal(20, 6) FROM events WHERE properties ? 'total';
SELECT (properties->>'amount')::numeric(14, 2), (properties->>'amount')::float8::numeric FROM events WHERE event = 'payment made';
SELECT scale(t), min_scale(t), trim_scale(t) FROM (SELECT (properties->>'total')::numeric AS t FROM events) o WHERE t IS NOT NULL;

-- Arithmetic
SELECT 7 / 2, -7 / 2, 7 / -2, 7 % 3, -7 % 3, 7 % -3, mod(-7, 3), div(7, 2), div(-7.5, 2), 7.5 % 2;
SELECT 1 / 3.0, 10 / 4.0, 1.0 / 30000, 100000 / 3.0, 2.00 / 2, 0 / 7.0, 1 / 3::float8, 1 / 3::real, 1::real / 3::real;
SELECT 1.10 * 2.200, 1.10 + 2.200, 1.10 - 1.1, 100 * 1.0, 1e2 * 1.5;
SELECT q, q / 2, q % 2, q / 2.0, q * 1.5, -q, q::float / 3 FROM (SELECT (properties->>'quantity')::int AS q FROM events) o WHERE q IS NOT NULL;
SELECT uuid, (properties->>'total')::numeric / nullif((properties->>'quantity')::int, 0) AS unit_price FROM events WHERE event = 'order placed';
SELECT (properties->>'total')::numeric * 1.19, round((properties->>'total')::numeric * 1.19, 2), (properties->>'total')::float8 * 1.19 FROM events WHERE properties ? 'total';
SELECT ((properties->>'total')::numeric * 100)::bigint, trunc((properties->>'total')::float8 * 100) FROM events WHERE properties ? 'total';
SELECT b * b, b / 7, b % 1000, b::float8, b - 0.001 FROM (SELECT (properties->>'big')::numeric AS b FROM events WHERE properties ? 'big') t;
SELECT (properties->>'edge')::bigint + 1.0, (properties->>'odd')::bigint = 9007199254740992::float8, (properties->>'odd')::bigint = 9007199254740992.0 FROM events WHERE properties ? 'edge';
SELECT 2147483647::bigint + 1, 32767::smallint + 1, (-2147483648) % -1, 99999999999999999999999999999999999999 + 1;
SELECT 2 ^ 10, 2 ^ -1, 2.0 ^ 10, 2 ^ 3 ^ 2, -2 ^ 2, power(10, 2), power(1.5, 2), pow(4::float8, 0.5);
SELECT 12 & 10, 12 | 10, 12 # 10, ~12, 1 << 4, -16 >> 2, 1::bigint << 40, 1 << 31;
SELECT @ -5, |/ 16.0, ||/ 8.0, sqrt(2), sqrt(2.0), cbrt(64);
SELECT log(100), log(100.0), log10(1000), log(2, 8), ln(1), ln(2.0), exp(0), exp(1.0);
SELECT round(ln(t)::numeric, 8), round(log(t)::numeric, 8), round(exp(1 / t)::numeric, 4), sqrt(t) FROM (SELECT (properties->>'total')::float8 AS t FROM events) o WHERE t > 0;
SELECT pi(), degrees(pi()), radians(180), round(sin(1)::numeric, 10), round(cos(1)::numeric, 10), round(tan(1)::numeric, 10);
SELECT round(asin(0.5)::numeric, 10), round(acos(0.5)::numeric, 10), round(atan(2)::numeric, 10), round(atan2(1, -1)::numeric, 10);
SELECT gcd(12, 18), lcm(4, 6), factorial(20), to_hex(255), to_hex(-1);
SELECT greatest(1, 2.5, NULL), least(1, 2::bigint, NULL), greatest(1, 2::float8), coalesce(NULL, 1, 2.50), nullif(1, 1.0), nullif(2, 1.0);
SELECT uuid, CASE WHEN event = 'order placed' THEN (properties->>'total')::numeric ELSE 0 END FROM events;
SELECT width_bucket((properties->>'total')::numeric, 0, 100, 5), width_bucket((properties->>'total')::float8, 0, 100, 5), count(*) FROM events GROUP BY 1, 2;
SELECT uuid FROM events WHERE (properties->>'total')::numeric IN (5, 20.0, 0.1);
SELECT uuid FROM events WHERE (properties->>'quantity')::int > 1.5 AND (properties->>'quantity')::int <> 3.0 AND (properties->>'quantity')::int < 10000000000;
SELECT count(*) FILTER (WHERE (properties->>'total')::real = 19.99), count(*) FILTER (WHERE (properties->>'total')::float8 = 19.99) FROM events;
SELECT properties->>'total' FROM events WHERE properties ? 'total' ORDER BY (properties->>'total')::numeric DESC, uuid;

-- Guards keep a bad value from a cast or a division
SELECT uuid FROM events WHERE event = 'payment made' AND (properties->>'amount')::numeric > 1;
SELECT sum((properties->>'amount')::numeric) FROM events WHERE event = 'payment made';
SELECT sum((properties->>'amount')::numeric) FILTER (WHERE event = 'payment made') FROM events;
SELECT sum((properties->>'amount')::numeric) FROM events WHERE properties->>'amount' ~ '^-?\d+(\.\d+)?$';
SELECT uuid, CASE WHEN event = 'payment made' THEN (properties->>'amount')::numeric END, CASE WHEN event = 'payment made' THEN (properties->>'amount')::numeric * 2 END FROM events;
SELECT uuid, CASE WHEN (properties->>'quantity')::int = 0 THEN NULL ELSE 100 / (properties->>'quantity')::int END FROM events WHERE event = 'order placed';
SELECT uuid, coalesce(length(event), (properties->>'amount')::int) FROM events;
SELECT count(*) FROM events WHERE event <> 'payment made' OR (properties->>'amount')::numeric > 1;
SELECT a FROM (SELECT (properties->>'amount')::numeric AS a FROM events WHERE event = 'payment made') t WHERE a > 1;
SELECT CASE WHEN false THEN 1 / 0 ELSE 1 END, coalesce(1, 1 / 0);

-- Aggregates
SELECT sum((properties->>'total')::numeric), avg((properties->>'total')::numeric), min((properties->>'total')::numeric), max((properties->>'total')::numeric) FROM events;
SELECT sum((properties->>'quantity')::smallint), sum((properties->>'quantity')::int), sum((properties->>'quantity')::bigint), sum((properties->>'quantity')::float8), sum((properties->>'quantity')::real) FROM events;
SELECT sum((properties->>'total')::numeric), sum((properties->>'total')::numeric::int) FROM events;
SELECT distinct_id, avg((properties->>'quantity')::int), avg((properties->>'quantity')::bigint), avg((properties->>'quantity')::real) FROM events GROUP BY 1;
SELECT properties->>'currency', sum((properties->>'total')::numeric), avg((properties->>'total')::numeric(12, 2)) FROM events GROUP BY 1;
SELECT round(sum((properties->>'total')::float8)::numeric, 2), round(avg((properties->>'total')::float8)::numeric, 4) FROM events;
SELECT sum(9223372036854775807), avg(9223372036854775807), sum(2147483647) FROM events;
SELECT event, round(avg(length(uuid)), 2) FROM events GROUP BY 1 ORDER BY 2 DESC, 1;
SELECT event, round(avg(length(uuid)), 2) FROM events WHERE event = 'searched' GROUP BY 1 ORDER BY 2 DESC;
SELECT stddev(q), stddev_pop(q), stddev_samp(q), variance(q), var_pop(q), var_samp(q) FROM (SELECT (properties->>'quantity')::int AS q FROM events) t;
SELECT distinct_id, round(stddev((properties->>'total')::numeric), 4), round(var_pop((properties->>'load')::float8)::numeric, 6) FROM events GROUP BY 1;
SELECT round(corr(t, q)::numeric, 6), round(covar_pop(t, q)::numeric, 1), round(covar_samp(t, q)::numeric, 1), round(regr_slope(t, q)::numeric, 4), round(regr_intercept(t, q)::numeric, 2), round(regr_r2(t, q)::numeric, 6), regr_count(t, q)
FROM (SELECT (properties->>'total')::float8 AS t, (properties->>'quantity')::float8 AS q FROM events) o;
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY (properties->>'total')::numeric), percentile_disc(0.5) WITHIN GROUP (ORDER BY (properties->>'quantity')::int) FROM events;
SELECT percentile_cont(ARRAY[0, 0.25, 0.75, 1]) WITHIN GROUP (ORDER BY (properties->>'quantity')::int), percentile_disc(ARRAY[0.1, 0.9]) WITHIN GROUP (ORDER BY (properties->>'quantity')::int DESC) FROM events;
SELECT distinct_id, round((percentile_cont(0.95) WITHIN GROUP (ORDER BY (properties->>'load')::float8))::numeric, 4) FROM events GROUP BY 1;
SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY timestamp), percentile_disc(0.5) WITHIN GROUP (ORDER BY event), percentile_cont(0.5) WITHIN GROUP (ORDER BY timestamp - timestamptz '2024-01-01 00:00Z') FROM events;
SELECT count(*) FILTER (WHERE event = '$pageview') / count(*), 100 * count(*) FILTER (WHERE event = '$pageview') / count(*), 100.0 * count(*) FILTER (WHERE event = '$pageview') / count(*), count(*) FILTER (WHERE event = '$pageview')::float / count(*) FROM events;
SELECT bit_and(length(event)), bit_or(length(event)), bit_xor(length(event)), max(reference_data_version) + 1 FROM events;

-- Formatting
SELECT to_char(t, '9,999,990.00'), to_char(t, 'FM9,999,990.00'), to_char(t, 'FM9999999.99'), to_char(t, '999.9') FROM (SELECT (properties->>'total')::numeric AS t FROM events) o WHERE t IS NOT NULL;
SELECT to_char(q, '0000'), to_char(q, 'FM0000'), to_char(q, 'S9999'), to_char(q, '9999MI'), to_char(q, '9999PR'), to_char(q, 'FM9G999') FROM (SELECT (properties->>'quantity')::int AS q FROM events) o WHERE q IS NOT NULL;
SELECT to_char(12.345::float8, 'FM990D0%'), to_char(1234.5, 'FM$9,999.00'), to_char(22, 'FM99th');
SELECT to_number('1,200.50', '9,999.99'), to_number('-12', 'S99');
SELECT (properties->>'total')::numeric::text, (properties->>'total')::float8::text, (properties->>'total')::real::text FROM events WHERE properties ? 'total';
