-- The catalog. A table here has no rows, except for the first four, which catalog.rs fills.

CREATE TABLE weir_tables (oid oid, name name, columns int2, query text);
CREATE TABLE weir_columns (table_oid oid, table_name name, name name, number int2, type_oid oid, type_name name, size int2);
CREATE TABLE weir_types (oid oid, name name, size int2, category "char", is_preferred bool, element oid, array_oid oid,
  input text, output text, receive text, send text);
CREATE TABLE weir_settings (name text, setting text);

CREATE VIEW pg_namespace AS SELECT name::regnamespace::oid AS oid, name::name AS nspname, 10::oid AS nspowner, NULL::text[] AS nspacl
  FROM (VALUES ('pg_catalog'), ('public'), ('information_schema')) AS it(name);
CREATE VIEW pg_database AS SELECT 5::oid AS oid, current_database() AS datname, 10::oid AS datdba, 6 AS encoding,
  'c'::"char" AS datlocprovider, false AS datistemplate, true AS datallowconn, -1 AS datconnlimit, 0::oid AS dattablespace,
  current_setting('lc_collate') AS datcollate, current_setting('lc_ctype') AS datctype, NULL::text AS daticulocale,
  NULL::text AS datcollversion, NULL::text[] AS datacl;
CREATE VIEW pg_roles AS SELECT current_user AS rolname, false AS rolsuper, true AS rolinherit, false AS rolcreaterole,
  false AS rolcreatedb, true AS rolcanlogin, false AS rolreplication, -1 AS rolconnlimit, '********' AS rolpassword,
  NULL::timestamptz AS rolvaliduntil, false AS rolbypassrls, NULL::text[] AS rolconfig, 10::oid AS oid;
CREATE VIEW pg_user AS SELECT current_user AS usename, 10::oid AS usesysid, false AS usecreatedb, false AS usesuper;
CREATE VIEW pg_settings AS SELECT name, setting, NULL::text AS unit, NULL::text AS category, NULL::text AS short_desc,
  NULL::text AS extra_desc, 'user' AS context, 'string' AS vartype, 'default' AS source FROM weir_settings;
CREATE VIEW pg_am AS SELECT 2::oid AS oid, 'heap'::name AS amname, 't'::"char" AS amtype;
CREATE VIEW pg_class AS SELECT oid, name AS relname, 'public'::regnamespace::oid AS relnamespace, 0::oid AS reltype,
  0::oid AS reloftype, 10::oid AS relowner, 2::oid AS relam, 0::oid AS relfilenode, 0::oid AS reltablespace, 0 AS relpages,
  -1::real AS reltuples, 0 AS relallvisible, 0::oid AS reltoastrelid, false AS relhasindex, false AS relisshared,
  'p'::"char" AS relpersistence, (CASE WHEN query IS NULL THEN 'r' ELSE 'v' END)::"char" AS relkind,
  columns AS relnatts, 0::int2 AS relchecks, false AS relhasrules,
  false AS relhastriggers, false AS relhassubclass, false AS relrowsecurity, false AS relforcerowsecurity,
  true AS relispopulated, 'd'::"char" AS relreplident, false AS relispartition, NULL::text[] AS relacl,
  NULL::text[] AS reloptions, NULL::text AS relpartbound FROM weir_tables;
CREATE VIEW pg_attribute AS SELECT table_oid AS attrelid, name AS attname, type_oid AS atttypid, size AS attlen, number AS attnum,
  -1 AS attcacheoff, -1 AS atttypmod, starts_with(type_name, '_')::int::int2 AS attndims, size > 0 AS attbyval,
  'i'::"char" AS attalign, 'p'::"char" AS attstorage, ''::"char" AS attcompression, false AS attnotnull, false AS atthasdef,
  false AS atthasmissing, ''::"char" AS attidentity, ''::"char" AS attgenerated, false AS attisdropped, true AS attislocal,
  0::int2 AS attinhcount, -1::int2 AS attstattarget, 0::oid AS attcollation, NULL::text[] AS attacl, NULL::text[] AS attoptions,
  NULL::text[] AS attfdwoptions FROM weir_columns;
CREATE VIEW pg_type AS SELECT oid, name AS typname, 'pg_catalog'::regnamespace::oid AS typnamespace, 10::oid AS typowner,
  size AS typlen, size BETWEEN 1 AND 8 AS typbyval, 'b'::"char" AS typtype, category AS typcategory,
  is_preferred AS typispreferred, true AS typisdefined, ','::"char" AS typdelim, 0::oid AS typrelid, element AS typelem,
  array_oid AS typarray, input::regproc AS typinput, output::regproc AS typoutput, receive::regproc AS typreceive,
  send::regproc AS typsend, 0::regproc AS typmodin, 0::regproc AS typmodout, 0::regproc AS typanalyze, 'i'::"char" AS typalign,
  'p'::"char" AS typstorage, false AS typnotnull, 0::oid AS typbasetype, -1 AS typtypmod, 0 AS typndims, 0::oid AS typcollation,
  NULL::text AS typdefaultbin, NULL::text AS typdefault, NULL::text[] AS typacl FROM weir_types;
CREATE VIEW pg_tables AS SELECT 'public'::name AS schemaname, name AS tablename, current_user AS tableowner,
  NULL::name AS tablespace, false AS hasindexes, false AS hasrules, false AS hastriggers, false AS rowsecurity FROM weir_tables
  WHERE query IS NULL;
CREATE VIEW pg_views AS SELECT 'public'::name AS schemaname, name AS viewname, current_user AS viewowner, query AS definition
  FROM weir_tables WHERE query IS NOT NULL;
CREATE VIEW pg_stat_user_tables AS SELECT oid AS relid, 'public'::name AS schemaname, name AS relname, NULL::int8 AS n_live_tup
  FROM weir_tables WHERE query IS NULL;
CREATE VIEW pg_statio_user_tables AS SELECT relid, schemaname, relname FROM pg_stat_user_tables;

CREATE VIEW information_schema.schemata AS SELECT current_database() AS catalog_name, nspname AS schema_name,
  current_user AS schema_owner FROM pg_namespace;
CREATE VIEW information_schema.tables AS SELECT current_database() AS table_catalog, 'public'::name AS table_schema,
  name AS table_name, (CASE WHEN query IS NULL THEN 'BASE TABLE' ELSE 'VIEW' END)::varchar AS table_type,
  'NO'::varchar AS is_insertable_into, 'NO'::varchar AS is_typed FROM weir_tables;
CREATE VIEW information_schema.views AS SELECT current_database() AS table_catalog, schemaname AS table_schema,
  viewname AS table_name, definition::varchar AS view_definition FROM pg_views;
CREATE VIEW information_schema.columns AS SELECT current_database() AS table_catalog, 'public'::name AS table_schema, table_name,
  name AS column_name, number::int AS ordinal_position, NULL::varchar AS column_default, 'YES'::varchar AS is_nullable,
  (CASE WHEN starts_with(type_name, '_') THEN 'ARRAY' ELSE format_type(type_oid, NULL) END)::varchar AS data_type,
  NULL::int AS character_maximum_length, CASE WHEN type_name = 'text' THEN 1073741824 END AS character_octet_length,
  CASE WHEN type_name = 'int8' THEN 64 END AS numeric_precision, CASE WHEN type_name = 'int8' THEN 2 END AS numeric_precision_radix,
  CASE WHEN type_name = 'int8' THEN 0 END AS numeric_scale, CASE WHEN type_name = 'timestamptz' THEN 6 END AS datetime_precision,
  NULL::name AS character_set_name, NULL::name AS collation_name, NULL::name AS domain_schema, NULL::name AS domain_name,
  current_database() AS udt_catalog, 'pg_catalog'::name AS udt_schema, type_name AS udt_name, 'NO'::varchar AS is_identity,
  NULL::varchar AS identity_generation, 'NEVER'::varchar AS is_generated, NULL::varchar AS generation_expression,
  'NO'::varchar AS is_updatable FROM weir_columns;

CREATE TABLE information_schema.routines (routine_catalog name, routine_schema name, routine_name name, routine_type varchar,
  specific_name name, data_type varchar);
CREATE TABLE information_schema.table_constraints (constraint_catalog name, constraint_schema name, constraint_name name,
  table_catalog name, table_schema name, table_name name, constraint_type varchar, is_deferrable varchar, initially_deferred varchar);
CREATE TABLE information_schema.key_column_usage (constraint_catalog name, constraint_schema name, constraint_name name,
  table_catalog name, table_schema name, table_name name, column_name name, ordinal_position int, position_in_unique_constraint int);
CREATE TABLE information_schema.constraint_column_usage (table_catalog name, table_schema name, table_name name, column_name name,
  constraint_catalog name, constraint_schema name, constraint_name name);
CREATE TABLE information_schema.referential_constraints (constraint_catalog name, constraint_schema name, constraint_name name,
  unique_constraint_catalog name, unique_constraint_schema name, unique_constraint_name name, update_rule varchar, delete_rule varchar);

CREATE TABLE pg_attrdef (oid oid, adrelid oid, adnum int2, adbin text);
CREATE TABLE pg_auth_members (oid oid, roleid oid, member oid, grantor oid, admin_option bool);
CREATE TABLE pg_collation (oid oid, collname name, collnamespace oid, collowner oid, collprovider "char", collencoding int,
  collcollate text, collctype text);
CREATE TABLE pg_constraint (oid oid, conname name, connamespace oid, contype "char", condeferrable bool, condeferred bool,
  convalidated bool, conrelid oid, contypid oid, conindid oid, conparentid oid, confrelid oid, confupdtype "char",
  confdeltype "char", confmatchtype "char", conislocal bool, coninhcount int2, connoinherit bool, conkey int2[], confkey int2[],
  conbin text);
CREATE TABLE pg_depend (classid oid, objid oid, objsubid int, refclassid oid, refobjid oid, refobjsubid int, deptype "char");
CREATE TABLE pg_description (objoid oid, classoid oid, objsubid int, description text);
CREATE TABLE pg_enum (oid oid, enumtypid oid, enumsortorder real, enumlabel name);
CREATE TABLE pg_extension (oid oid, extname name, extowner oid, extnamespace oid, extrelocatable bool, extversion text);
CREATE TABLE pg_foreign_server (oid oid, srvname name, srvowner oid, srvfdw oid, srvoptions text[]);
CREATE TABLE pg_foreign_table (ftrelid oid, ftserver oid, ftoptions text[]);
CREATE TABLE pg_index (indexrelid oid, indrelid oid, indnatts int2, indnkeyatts int2, indisunique bool, indnullsnotdistinct bool,
  indisprimary bool, indisexclusion bool, indimmediate bool, indisclustered bool, indisvalid bool, indisready bool, indislive bool,
  indisreplident bool, indkey int2[], indcollation oid[], indclass oid[], indoption int2[], indexprs text, indpred text);
CREATE TABLE pg_indexes (schemaname name, tablename name, indexname name, tablespace name, indexdef text);
CREATE TABLE pg_inherits (inhrelid oid, inhparent oid, inhseqno int, inhdetachpending bool);
CREATE TABLE pg_language (oid oid, lanname name);
CREATE TABLE pg_matviews (schemaname name, matviewname name, matviewowner name, tablespace name, hasindexes bool, ispopulated bool,
  definition text);
CREATE TABLE pg_opclass (oid oid, opcmethod oid, opcname name, opcnamespace oid, opcintype oid, opcdefault bool);
CREATE TABLE pg_partitioned_table (partrelid oid, partstrat "char", partnatts int2, partattrs int2[]);
CREATE TABLE pg_policy (oid oid, polname name, polrelid oid, polcmd "char", polpermissive bool, polroles oid[], polqual text,
  polwithcheck text);
CREATE TABLE pg_proc (oid oid, proname name, pronamespace oid, proowner oid, prolang oid, prokind "char", proretset bool,
  provolatile "char", pronargs int2, prorettype oid, proargtypes oid[], proallargtypes oid[], proargmodes "char"[],
  proargnames text[], prosrc text);
CREATE TABLE pg_publication (oid oid, pubname name, pubowner oid, puballtables bool);
CREATE TABLE pg_publication_namespace (oid oid, pnpubid oid, pnnspid oid);
CREATE TABLE pg_publication_rel (oid oid, prpubid oid, prrelid oid, prqual text, prattrs int2[]);
CREATE TABLE pg_range (rngtypid oid, rngsubtype oid, rngmultitypid oid, rngcollation oid);
CREATE TABLE pg_rewrite (oid oid, rulename name, ev_class oid, ev_type "char", ev_enabled "char", is_instead bool);
CREATE TABLE pg_sequence (seqrelid oid, seqtypid oid, seqstart int8, seqincrement int8, seqmax int8, seqmin int8, seqcache int8,
  seqcycle bool);
CREATE TABLE pg_shdescription (objoid oid, classoid oid, description text);
CREATE TABLE pg_statistic_ext (oid oid, stxrelid oid, stxname name, stxnamespace oid, stxowner oid, stxstattarget int,
  stxkeys int2[], stxkind "char"[]);
CREATE TABLE pg_tablespace (oid oid, spcname name, spcowner oid, spcacl text[], spcoptions text[]);
CREATE TABLE pg_trigger (oid oid, tgrelid oid, tgparentid oid, tgname name, tgfoid oid, tgtype int2, tgenabled "char",
  tgisinternal bool, tgconstraint oid);
