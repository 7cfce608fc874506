SELECT upper('é'::name);
SELECT lower(t) FROM (SELECT 'É' COLLATE "C") v(t);
SELECT (relname || 'é') ~ '^\w+$' FROM pg_class WHERE relname = 'events';
SELECT 'é' ILIKE 'É' COLLATE "POSIX";
SELECT 'cafe' || chr(769) ~ ('\ycafe' || chr(769));
SELECT (SELECT max(x::text || n) FROM generate_series(1, 2) n WHERE n > x) FROM (VALUES (0::float8), ('-0')) v(x);
SELECT (SELECT max(x::text || n) FROM generate_series(1, 2) n WHERE n > x[1]) FROM (VALUES ('{0}'::float4[]), ('{-0}')) v(x);
SELECT 'i' COLLATE "C" ILIKE 'İ';
