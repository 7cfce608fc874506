-- The session's zone
SELECT uuid, timestamp, client_timestamp FROM events;
SELECT timestamp::date, count(*) FROM events GROUP BY 1 ORDER BY 1;
SELECT date(timestamp), count(*) FROM events GROUP BY date(timestamp);
SELECT timestamp::text, timestamp::timestamp, timestamp::time, timestamp::date::timestamptz FROM events;
SELECT timestamp::timestamptz(0), timestamp::timestamp(3), timestamp::time(0) FROM events;
SELECT uuid, timestamp::timestamp::timestamptz - timestamp FROM events;
SELECT current_setting('TimeZone');
SELECT uuid FROM events WHERE timestamp >= '2024-11-03' AND timestamp < '2024-11-04';
SELECT uuid FROM events WHERE timestamp >= date '2024-03-10' AND timestamp < date '2024-03-10' + 1;
SELECT uuid FROM events WHERE timestamp::date = '2024-02-29';
SELECT uuid FROM events WHERE timestamp BETWEEN '2024-01-01' AND '2024-01-31';
SELECT uuid FROM events WHERE timestamp > timestamp '2024-12-31 23:59:59.999998';
SELECT uuid FROM events WHERE timestamp IN ('2024-01-01T00:00:00Z', '2024-11-03 01:30', '2024-04-07 01:45', '2024-03-10 02:00');
SELECT uuid FROM events WHERE timestamp <= '2024-01-31 23:59:59.9999994+00' AND timestamp > '2024-01-08 09:15 Europe/Berlin';
SELECT count(*) FROM events WHERE timestamp < 'infinity' AND timestamp > '-infinity' AND timestamp > 'epoch';
SELECT count(*) FROM events WHERE timestamp < now() + interval '100 years' AND timestamp::date > current_date - 36500;
SELECT min(timestamp), max(timestamp), max(timestamp) - min(timestamp), min(timestamp::date), max(timestamp::time) FROM events;

-- AT TIME ZONE
SELECT uuid FROM events WHERE timestamp AT TIME ZONE 'America/New_York' >= date '2026-11-01';
SELECT count(*) FROM events WHERE timestamp AT TIME ZONE 'America/New_York' >= date '2026-12-01';
SELECT uuid FROM events WHERE timestamp AT TIME ZONE 'America/New_York' < date '2024-03-01';
SELECT (timestamp AT TIME ZONE 'Europe/Berlin')::date AS day, count(*) FROM events GROUP BY 1;
SELECT timestamp AT TIME ZONE 'UTC', timestamp AT TIME ZONE 'Asia/Kathmandu', timestamp AT TIME ZONE 'Australia/Lord_Howe' FROM events;
SELECT timestamp AT TIME ZONE 'UTC' AT TIME ZONE 'Europe/Berlin' FROM events;
SELECT timezone('Europe/Berlin', timestamp), timezone('Europe/Berlin', timestamp::timestamp) FROM events;
SELECT timestamp AT TIME ZONE '+02', timestamp AT TIME ZONE 'UTC+2', timestamp AT TIME ZONE 'Etc/GMT+2', timestamp AT TIME ZONE INTERVAL '+02:00' FROM events WHERE event = 'signed up';
SELECT timestamp AT TIME ZONE 'EST', timestamp AT TIME ZONE 'CET', timestamp AT TIME ZONE 'PST', timestamp AT TIME ZONE 'europe/berlin' FROM events WHERE event = 'signed up';
SELECT z, count(DISTINCT (timestamp AT TIME ZONE z)::date) FROM events, (VALUES ('UTC'), ('Europe/Berlin'), ('Pacific/Kiritimati')) v(z) GROUP BY z;
SELECT timestamp '2024-03-31 02:30' AT TIME ZONE 'Europe/Berlin', timestamp '2024-10-27 02:30' AT TIME ZONE 'Europe/Berlin';
SELECT timestamptz '2024-03-10 02:30', timestamptz '2024-11-03 01:30', timestamptz '2024-10-06 02:15', timestamptz '2024-04-07 01:45';
SELECT date '2024-06-01' AT TIME ZONE 'Europe/Berlin', '2024-06-01 12:00' AT TIME ZONE 'Europe/Berlin';
SELECT timestamptz '2060-07-01 12:00Z', timestamptz '1969-12-31 23:59:59.5Z', timestamptz '2150-01-01 12:00Z';

-- Truncating and binning
SELECT date_trunc('day', timestamp), count(*) FROM events GROUP BY 1 ORDER BY 1;
SELECT timestamp, date_trunc('hour', timestamp), date_trunc('minute', timestamp) FROM events;
SELECT date_trunc('second', timestamp), date_trunc('milliseconds', timestamp), date_trunc('microseconds', timestamp) FROM events;
SELECT date_trunc('week', timestamp), count(*) FROM events GROUP BY 1;
SELECT date_trunc('MONTH', timestamp), date_trunc('quarter', timestamp), date_trunc('year', timestamp), count(*) FROM events GROUP BY 1, 2, 3;
SELECT DISTINCT date_trunc('decade', timestamp), date_trunc('century', timestamp), date_trunc('millennium', timestamp) FROM events;
SELECT date_trunc('day', timestamp, 'Europe/Berlin'), count(*) FROM events GROUP BY 1;
SELECT date_trunc('month', timestamp AT TIME ZONE 'Europe/Berlin'), date_trunc('month', timestamp::date) FROM events;
SELECT date_trunc('hour', interval '3 days 04:05:06'), date_trunc('month', interval '1 year 5 months 9 days');
SELECT date_bin('15 minutes', timestamp, '2024-01-01'), count(*) FROM events GROUP BY 1;
SELECT date_bin(interval '1 day', timestamp, timestamptz '2025-06-01 00:00'), date_bin('7 days', timestamp::timestamp, timestamp '2030-01-07') FROM events;
SELECT to_timestamp(floor(extract(epoch FROM timestamp) / 3600) * 3600) AS bucket, count(*) FROM events GROUP BY 1;

-- Fields
SELECT uuid, extract(year FROM timestamp), extract(month FROM timestamp), extract(day FROM timestamp), extract(hour FROM timestamp), extract(minute FROM timestamp) FROM events;
SELECT extract(second FROM timestamp), extract(milliseconds FROM timestamp), extract(microseconds FROM timestamp), extract(epoch FROM timestamp) FROM events;
SELECT timestamp, extract(dow FROM timestamp), extract(isodow FROM timestamp), extract(doy FROM timestamp), extract(quarter FROM timestamp) FROM events;
SELECT extract(isoyear FROM timestamp), extract(week FROM timestamp), count(*) FROM events GROUP BY 1, 2;
SELECT timestamp, extract(week FROM timestamp + interval '2 years'), to_char(timestamp + interval '2 years', 'IYYY-"W"IW-ID') FROM events WHERE timestamp BETWEEN '2024-12-25' AND '2025-01-05';
SELECT timestamp, extract(timezone FROM timestamp), extract(timezone_hour FROM timestamp), extract(timezone_minute FROM timestamp) FROM events;
SELECT date_part('epoch', timestamp), date_part('second', timestamp), date_part('dow', timestamp), date_part('hour', timestamp::date) FROM events;
SELECT extract(epoch FROM timestamp::date), extract(epoch FROM timestamp::timestamp), extract(epoch FROM timestamp::time), extract('day' FROM timestamp::date) FROM events;
SELECT extract(century FROM date '2000-12-31'), extract(decade FROM date '2029-01-01'), extract(millennium FROM date '2001-01-01'), extract(julian FROM date '2024-02-29');
SELECT extract(epoch FROM interval '1 year 1 month 1 day 1.5 seconds'), extract(day FROM interval '50 hours'), extract(hour FROM interval '50 hours'), extract(month FROM interval '14 months');
SELECT extract(hour FROM timestamp) / 6 AS part, extract(hour FROM timestamp)::int / 6 AS whole FROM events;

-- Formatting
SELECT to_char(timestamp, 'YYYY-MM'), count(*) FROM events GROUP BY 1 ORDER BY 1;
SELECT to_char(timestamp, 'YYYY-MM-DD HH24:MI:SS.US'), to_char(timestamp, 'yyyy-mm-dd"T"hh24:mi:ss.ms') FROM events;
SELECT to_char(timestamp, 'HH:MI AM'), to_char(timestamp, 'FMHH12:MI p.m.'), to_char(timestamp, 'SSSS'), to_char(timestamp, 'FF1 FF3 FF6') FROM events;
SELECT to_char(timestamp, 'Day|DAY|day|Dy|DY|FMDay'), to_char(timestamp, 'Month|MONTH|Mon|mon|FMMonth') FROM events;
SELECT to_char(timestamp, 'FMMonth FMDDth, YYYY'), to_char(timestamp, 'DDTH RM Y,YYY YY CC J') FROM events;
SELECT to_char(timestamp, 'IYYY-IW'), to_char(timestamp, 'YYYY-WW W D ID DDD IDDD'), to_char(timestamp, 'YYYY-"Q"Q') FROM events;
SELECT to_char(timestamp, 'TZ'), to_char(timestamp, 'OF'), to_char(timestamp, 'TZH:TZM'), count(*) FROM events GROUP BY 1, 2, 3;
SELECT to_char(timestamp::date, 'DD.MM.YYYY HH24 OF'), to_char(timestamp AT TIME ZONE 'Europe/Berlin', 'DD/MM/YY HH24:MI') FROM events;
SELECT to_char(timestamp, '%Y-%m-%d'), to_char(timestamp, 'Week of Mon DD'), to_char(timestamp, 'HH:MM') FROM events WHERE event = 'signed up';
SELECT to_char(interval '27 hours 5 minutes 3 seconds', 'HH24:MI:SS'), to_char(interval '3 days 2 hours', 'DD "days" HH24'), to_char(time '13:05', 'HH12:MI PM');

-- Parsing and making
SELECT uuid FROM events WHERE timestamp >= TO_TIMESTAMP('2024-11-03 00:00:00.000000', 'YYYY-MM-DD HH24:MI:SS.US') AND timestamp < TO_TIMESTAMP('2025-01-01 00:00:00.000000', 'YYYY-MM-DD HH24:MI:SS.US');
SELECT timestamp, to_timestamp(to_char(timestamp, 'YYYYMMDD HH24MISS'), 'YYYYMMDD HH24MISS') FROM events;
SELECT to_timestamp('5 Mar 2024 1:02 PM', 'DD Mon YYYY HH12:MI AM'), to_timestamp('2024-06-01 12:00 -03:30', 'YYYY-MM-DD HH24:MI TZH:TZM'), to_timestamp('2024-06-01 12:00:01.5', 'YYYY-MM-DD HH24:MI:SS.MS');
SELECT to_date('2024-02-29', 'YYYY-MM-DD'), to_date('1/2/24', 'MM/DD/YY'), to_date('2024-02', 'YYYY-MM'), to_date('March 5, 2025', 'Month DD, YYYY'), to_date('2024/3/4', 'YYYY-MM-DD');
SELECT to_date('2026-53-7', 'IYYY-IW-ID'), to_date('2024 366', 'YYYY DDD'), to_date('70', 'YY'), to_date('69', 'YY');
SELECT to_date(properties->>'trial_ends', 'YYYY-MM-DD') - timestamp::date, (properties->>'trial_ends')::timestamptz FROM events WHERE properties ? 'trial_ends';
SELECT (properties->>'due')::timestamptz, (properties->>'due')::timestamp, (properties->>'due')::date FROM events WHERE properties ? 'due';
SELECT to_timestamp((properties->>'sent_ms')::bigint / 1000), to_timestamp((properties->>'sent_ms')::bigint / 1000.0) FROM events WHERE properties ? 'sent_ms';
SELECT to_timestamp(0), to_timestamp(-1.5), timestamptz 'epoch' + 1709208000 * interval '1 second';
SELECT date '20240229', date 'Feb 29, 2024', date '02/03/2024', date '2024-2-3', timestamp '2024-02-29 24:00', timestamp '2024-02-29 23:59:60', time '1:02 PM';
SELECT make_date(2024, 2, 29), make_time(1, 2, 3.5), make_timestamp(2024, 3, 10, 2, 30, 0), make_timestamptz(2024, 3, 10, 2, 30, 0), make_timestamptz(2024, 3, 31, 2, 30, 0, 'Europe/Berlin');
SELECT make_interval(1, 2, 3, 4, 5, 6, 7.5), make_interval(days => 10), make_interval(hours => 36, mins => -1);

-- Arithmetic
SELECT timestamp, timestamp + interval '1 day', timestamp + interval '24 hours' FROM events;
SELECT timestamp, timestamp - interval '1 day', timestamp - interval '1 week' FROM events;
SELECT timestamp, timestamp + interval '1 month', timestamp - interval '1 year', timestamp + '1 month -1 day 00:30' FROM events;
SELECT DISTINCT timestamp::date, (date_trunc('day', timestamp) + interval '1 day') - date_trunc('day', timestamp) AS length FROM events;
SELECT DISTINCT (date_trunc('month', timestamp) + interval '1 month - 1 day')::date FROM events;
SELECT timestamp - '2025-01-01', timestamp - timestamptz '2025-01-01 00:00Z', timestamp::date - date '2025-01-01' FROM events;
SELECT timestamp::date + 30, timestamp::date - 1, timestamp::date + interval '1 hour', timestamp::date + time '12:30' FROM events;
SELECT timestamp::time + interval '13 hours', timestamp::time - time '12:00' FROM events;
SELECT timestamp, age(timestamp, '2024-02-29'), age(timestamptz '2025-03-31 12:00Z', timestamp) FROM events;
SELECT age(date '2024-03-01', date '2024-01-31'), age(timestamp '2024-01-31', timestamp '2025-03-01 00:00:01'), age(date '2024-01-01', date '2024-01-01');
SELECT uuid, timestamp + (properties->>'quantity')::int * interval '1 day', interval '1 hour' * (properties->>'total')::numeric FROM events WHERE event = 'order placed';
SELECT uuid, timestamp + (properties->>'quantity' || ' days')::interval FROM events WHERE event = 'order placed';
SELECT interval '1 month' * 1.5, interval '1 day' / 3, interval '1 month' / 7, 2.5 * interval '1 day 1 hour', -interval '1 day -2 hours';
SELECT interval '1.5 years', interval '1.5 weeks', interval '90 minutes', interval '100 hours', interval '0', interval '1 day ago', interval '-1 month +1 day -1 second';
SELECT interval 'P1Y2M3DT4H5M6.5S', interval '1-2', interval '3 04:05', interval '1h 30m', interval '5 ms', interval '2 mons', interval '10';
SELECT interval '1' day, interval '90' minute, interval '1-6' year to month, interval '1 day 02:03:04' hour;
SELECT justify_days(interval '65 days'), justify_hours(interval '50 hours'), justify_interval(interval '1 month -1 hour');
SELECT interval '1 day' = interval '24 hours', interval '1 month' = interval '30 days', interval '25 hours' > interval '1 day', interval '1 year' < interval '361 days';
SELECT i FROM (VALUES (interval '1 month'), ('31 days'), ('700 hours'), ('-1 day'), ('29 days')) v(i) ORDER BY i;
SELECT event, sum(timestamp - timestamptz '2024-01-01 00:00Z'), avg(timestamp - timestamptz '2024-01-01 00:00Z'), max(timestamp - timestamptz '2024-01-01 00:00Z') FROM events GROUP BY 1;
SELECT uuid FROM events WHERE (timestamp, timestamp + interval '1 hour') OVERLAPS (timestamptz '2024-11-03 06:00Z', timestamptz '2024-11-03 06:30Z');
SELECT greatest(timestamp, '2025-01-01'), least(timestamp::date, timestamp), coalesce(NULL, timestamp::date, timestamp), isfinite(timestamp) FROM events;

-- Series
SELECT generate_series(timestamptz '2024-03-08', '2024-03-12', '1 day');
SELECT * FROM generate_series(timestamptz '2024-04-06 13:00Z', timestamptz '2024-04-06 17:00Z', interval '30 minutes');
SELECT d FROM generate_series(date '2024-01-31', date '2024-06-30', interval '1 month') d;
SELECT d FROM generate_series(timestamp '2024-11-04', timestamp '2024-11-02', interval '-12 hours') AS g(d) ORDER BY d;
SELECT d::date, extract(week FROM d), extract(isoyear FROM d) FROM generate_series('2026-12-26'::date, '2027-01-05'::date, '1 day') d;
