-- The queries with which postgresql_state.py reads a server.
-- An object is: what it is, its table, its value, how to drop it, and how to make it again.

-- name: commits
select max(upto), coalesce(bool_or(status = 'committed'), false),
       coalesce(array_agg(id) filter (where status = 'in progress'), '{}')
from (select pg_snapshot_xmax(pg_current_snapshot())::text::bigint as upto) as now
left join lateral (
    select id, pg_xact_status(id::xid8) as status
    from (select unnest($1) union all select generate_series($2::bigint, upto - 1)::text) as ids(id)
) as ids on true

-- name: cluster
select 'database ' || quote_ident(datname), '', 'exists',
       format('drop database if exists %I with (force)', datname), ''
from pg_database
union all
select 'role ' || quote_ident(rolname), '', 'exists', format('drop role if exists %I', rolname), ''
from pg_roles where rolname !~ '^pg_'
union all
select format('setting %s of %s', name, replace(target, ' in database', ' and database')), '', value,
       format('alter %s reset %s', target, name),
       format('alter %s set %s = %s', target, name,
              case when name ~ 'path|libraries' then value else quote_literal(value) end)
from pg_db_role_setting s
left join pg_database d on d.oid = s.setdatabase
left join pg_roles r on r.oid = s.setrole,
     unnest(setconfig) as setting,
     split_part(setting, '=', 1) as name,
     substr(setting, length(name) + 2) as value,
     coalesce('role ' || quote_ident(rolname) || coalesce(' in database ' || quote_ident(datname), ''),
              'database ' || quote_ident(datname), 'role all') as target
union all
select 'setting ' || name, '', setting,
       format(E'alter system reset %s;\nselect pg_reload_conf()', name),
       format(E'alter system set %s = %L;\nselect pg_reload_conf()', name, setting)
from pg_file_settings where sourcefile like '%.auto.conf'

-- name: schema
select count(*), sum(xmin::text::bigint) from (
    select xmin from pg_class where oid >= 16384 and relpersistence <> 't'
    union all select xmin from pg_attribute where attrelid >= 16384
    union all select xmin from pg_attrdef
    union all select xmin from pg_constraint where oid >= 16384
    union all select xmin from pg_proc where oid >= 16384
    union all select xmin from pg_type where oid >= 16384
    union all select xmin from pg_rewrite where oid >= 16384
    union all select xmin from pg_trigger
    union all select xmin from pg_enum
    union all select xmin from pg_namespace
    union all select xmin from pg_extension
) as catalog

-- name: tables
select c.oid::regclass::text,
       coalesce(string_agg(attname || ' ' || format_type(atttypid, atttypmod)
                           || case when attnotnull then ' not null' else '' end
                           || coalesce(' default ' || pg_get_expr(adbin, adrelid), ''),
                           E'\n' order by attnum), ''),
       array_remove(array_agg(attname::text order by attnum), null),
       coalesce(array_agg(attname::text order by attnum) filter (where attnum = any(indkey)), '{}'),
       coalesce(array_agg(attname::text order by attnum) filter (where attgenerated = ''), '{}')
from pg_class c
left join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped
left join pg_attrdef on adrelid = c.oid and adnum = attnum
left join pg_index on indrelid = c.oid and indisprimary
where relkind in ('r', 'p') and c.oid >= 16384 and relpersistence <> 't'
  and c.oid not in (select objid from pg_depend where deptype = 'e')
group by c.oid

-- name: sequences
select c.oid::regclass::text, coalesce(refobjid::regclass::text, '')
from pg_class c
left join pg_depend on objid = c.oid and classid = 'pg_class'::regclass and deptype in ('a', 'i')
where relkind = 'S' and relpersistence <> 't'

-- name: positions
select string_agg(coalesce(pg_sequence_last_value(name::regclass)::text, 'unused'), ' ' order by n)
from unnest($1) with ordinality as sequences(name, n)

-- name: objects
with ours as (
    select oid, nspname from pg_namespace where nspname !~ '^(pg_|information_schema$)'
), lent as (
    select objid from pg_depend where deptype = 'e'
), relations as (
    select oid, oid::regclass::text as name, relkind from pg_class
    where relnamespace in (select oid from ours) and oid not in (select objid from lent)
)
select 'schema ' || quote_ident(nspname), '', 'exists',
       format('drop schema if exists %I cascade', nspname), format('create schema %I', nspname)
from ours
union all
select 'extension ' || quote_ident(extname), '', 'version ' || extversion,
       format('drop extension if exists %I cascade', extname),
       format('create extension %I schema %s', extname, extnamespace::regnamespace)
from pg_extension
union all
select 'view ' || name, '', regexp_replace(trim(pg_get_viewdef(oid)), '\s+', ' ', 'g'),
       format('drop %s view if exists %s cascade', case relkind when 'm' then 'materialized' end, name),
       format('create %s view %s as %s', case relkind when 'm' then 'materialized' end, name,
              pg_get_viewdef(oid))
from relations where relkind in ('v', 'm')
union all
select 'index ' || indexrelid::regclass, name, pg_get_indexdef(indexrelid),
       format('drop index if exists %s', indexrelid::regclass), pg_get_indexdef(indexrelid)
from pg_index join relations on oid = indrelid
where indexrelid not in (select conindid from pg_constraint where contype in ('p', 'u', 'x'))
union all
select format('constraint %I of %s', conname, name), name, pg_get_constraintdef(c.oid),
       format('alter table if exists %s drop constraint if exists %I', name, conname),
       format('alter table %s add constraint %I %s', name, conname, pg_get_constraintdef(c.oid))
from pg_constraint c join relations r on r.oid = conrelid where contype not in ('n', 't')
union all
select format('trigger %I of %s', tgname, name), name,
       case tgenabled when 'D' then 'disabled' else pg_get_triggerdef(t.oid) end,
       format('drop trigger if exists %I on %s', tgname, name), pg_get_triggerdef(t.oid)
from pg_trigger t join relations r on r.oid = tgrelid where not tgisinternal
union all
select 'function ' || oid::regprocedure, '', regexp_replace(trim(prosrc), '\s+', ' ', 'g'),
       format('drop routine if exists %s cascade', oid::regprocedure), pg_get_functiondef(oid)
from pg_proc
where pronamespace in (select oid from ours) and prokind in ('f', 'p')
  and oid not in (select objid from lent)
union all
select 'type ' || oid::regtype, '',
       coalesce((select string_agg(enumlabel, ', ' order by enumsortorder)
                 from pg_enum where enumtypid = t.oid), 'exists'),
       format('drop type if exists %s cascade', oid::regtype), ''
from pg_type t
where typnamespace in (select oid from ours) and typtype in ('e', 'd')
  and oid not in (select objid from lent)
