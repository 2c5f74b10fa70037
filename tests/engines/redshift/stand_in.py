"""PostgreSQL in Redshift's place, behind a relay that lets Redshift's driver in.

The relay respells the little that PostgreSQL cannot parse, and `SHIMS` defines the functions that it lacks.
Both also refuse what Redshift is known to refuse and PostgreSQL would take.
"""

import re
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

import sqlglot
from sqlglot import exp

SHIMS = r"""
CREATE SCHEMA shims;
GRANT USAGE ON SCHEMA shims TO PUBLIC;
SET search_path = shims;
CREATE FUNCTION collated(text, text) RETURNS text IMMUTABLE RETURN $1;
CREATE FUNCTION fnv_hash(anyelement, bigint) RETURNS bigint IMMUTABLE STRICT LANGUAGE sql
    AS 'SELECT hashtextextended(concat($1), $2)';
CREATE FUNCTION regexp_replace(text, text, text) RETURNS text IMMUTABLE
    RETURN pg_catalog.regexp_replace($1, $2, $3, 'g');
CREATE FUNCTION to_timestamp(text, text, boolean) RETURNS timestamptz RETURN pg_catalog.to_timestamp($1, $2);
CREATE FUNCTION to_hex(bytea) RETURNS text IMMUTABLE RETURN encode($1, 'hex');
CREATE FUNCTION from_hex(text) RETURNS bytea IMMUTABLE RETURN decode($1, 'hex');
CREATE FUNCTION json_parse(text) RETURNS jsonb IMMUTABLE RETURN $1::jsonb;
CREATE FUNCTION json_serialize(jsonb) RETURNS text IMMUTABLE RETURN $1::text;
CREATE FUNCTION json_typeof(jsonb) RETURNS text IMMUTABLE RETURN jsonb_typeof($1);
CREATE FUNCTION protected() RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN  -- for a policy to call
    IF current_setting('rs.enable_case_sensitive_identifier')
        || current_setting('rs.enable_case_sensitive_super_attribute') <> current_setting('rs.defaults') THEN
        RAISE 'DDM protected relation does not support session level config on case sensitivity being different '
            'from its default value.';
    END IF;
    RETURN true;
END $$;
CREATE FUNCTION no_text(boolean) RETURNS text LANGUAGE plpgsql STRICT
    AS $$ BEGIN RAISE 'cannot cast type boolean to character varying' USING ERRCODE = '42846'; END $$;
UPDATE pg_cast SET castfunc = 'no_text'::regproc
    WHERE castsource = 'boolean'::regtype AND casttarget IN ('text'::regtype, 'varchar'::regtype);
CREATE FUNCTION no_boolean(varchar) RETURNS boolean LANGUAGE plpgsql STRICT
    AS $$ BEGIN RAISE 'cannot cast type character varying to boolean' USING ERRCODE = '42846'; END $$;
CREATE CAST (varchar AS boolean) WITH FUNCTION no_boolean;
CREATE FUNCTION same_columns() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
    IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() JOIN pg_attribute a ON attrelid = objid AND attnum > 0
               GROUP BY objid HAVING count(DISTINCT a.xmin::text) > 1) THEN
        RAISE 'cannot change number of columns in view' USING ERRCODE = '42P16';
    END IF;
END $$;
CREATE EVENT TRIGGER same_columns ON ddl_command_end WHEN TAG IN ('CREATE VIEW') EXECUTE FUNCTION same_columns();
CREATE TABLE svv_external_tables (schemaname text, tablename text);
CREATE TABLE svv_attached_masking_policy (schema_name text, table_name text);
CREATE TABLE svv_default_privileges (object_type text, grantee_type text, grantee_name text, owner_name text);
GRANT SELECT ON ALL TABLES IN SCHEMA shims TO PUBLIC;
"""
SETTINGS = (
    "fsync = off",
    "jit = off",
    "password_encryption = md5",
    "standard_conforming_strings = off",  # a backslash escapes, as it does in Redshift
    "escape_string_warning = off",
    "default_transaction_isolation = 'repeatable read'",  # Redshift's snapshot isolation
    "search_path = 'public, shims, pg_catalog'",
    "rs.enable_case_sensitive_identifier = 'false'",
    "rs.enable_case_sensitive_super_attribute = 'false'",
    "rs.defaults = 'falsefalse'",  # the two above, in one
    "rs.describe_field_name_in_uppercase = 'off'",
)
_RESPELT = {
    rb"\bCOLLATE\(": b"collated(",
    rb"\bVARBYTE\(\d+\)": b"bytea",
    rb"\bSUPER\b": b"jsonb",
    rb"\bVARCHAR\(MAX\)": b"VARCHAR(65535)",
    rb"\bdefacluser\b": b"defaclrole",
    rb" SORTKEY\([^\0]*\)": b"",
    rb"\b(enable_case_sensitive_\w+|describe_field_name_in_uppercase)": rb"rs.\1",
}
# What is refused, outside of quotes. docs.aws.amazon.com/redshift/latest/dg/ has the pages.
_REFUSED = {
    r"\b(SUBSTR|NOW|AGE|ISFINITE|GET_BYTE)\(": "a function of the leader node only",  # c_SQL_functions_leader_node_only
    r"\b(STRING_AGG|ARRAY_AGG|ENCODE|FORMAT|GENERATE_SERIES|DIV)\(|IS (NOT )?DISTINCT FROM": "not supported",
    r"\) FILTER ?\(|\bLATERAL\b|\bDISTINCT ON\b|\bSAVEPOINT\b": "a syntax error",  # c_unsupported-postgresql-features
    r"\bIS (NOT )?(TRUE|FALSE)\b": "IS TRUE, which only WHERE takes",  # r_Boolean_type
    r", ''\) AT TIME ZONE": "TO_TIMESTAMP that lets a date overflow",  # r_TO_TIMESTAMP
    r"(SELECT|,) '' AS ": "a literal of unknown type",
    r"^FETCH FORWARD \d{5}": "Fetch size exceeds the limit of 1000 for a single node configuration",  # fetch
}
_OIDS = {17: 6551, 3802: 4000}  # bytea and jsonb, shown as VARBYTE and SUPER


class _Relay(socketserver.StreamRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.postgres_port)) as postgres, suppress(OSError):
            for end in (postgres, self.connection):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            start = _body(self.rfile)
            self.retypes = b"application_name\0onerow\0" in start  # the tests' own reads take bytea as it is
            self.one_node = b"user\0one_node" in start
            words = start[4:].split(b"\0")
            known = [pair for pair in zip(words[::2], words[1::2], strict=False) if pair[0] in (b"user", b"database")]
            postgres.sendall(_framed(b"", start[:4] + b"".join(b"%s\0%s\0" % pair for pair in known) + b"\0"))
            threading.Thread(target=self._answer, args=[postgres.makefile("rb")], daemon=True).start()
            while kind := self.rfile.read(1):
                body = _body(self.rfile)
                postgres.sendall(_framed(kind, self._respelt(body) if kind == b"P" else body))
            postgres.shutdown(socket.SHUT_RDWR)

    def _respelt(self, body):
        prepared, statement, rest = body.split(b"\0", 2)
        if self.retypes and (refusal := _refusal(statement.decode(), one_node=self.one_node)):
            return b"%s\0DO $$ BEGIN RAISE '%s' USING ERRCODE = '0A000'; END $$\0%s" % (
                prepared,
                refusal.encode(),
                rest,
            )
        for pattern, replacement in _RESPELT.items():
            body = re.sub(pattern, replacement, body)
        return body

    def _answer(self, answers):
        with suppress(OSError, ValueError), answers:
            while kind := answers.read(1):
                body = _body(answers)
                if kind == b"S" and body.startswith(b"server_version\0"):
                    body = b"server_version\x008.0.2\0"
                self.connection.sendall(_framed(kind, _retyped(body) if kind == b"T" and self.retypes else body))


def _refusal(statement, *, one_node):
    bare = re.sub(r"""(?s)'(?:[^'\\]|''|\\.)*'|"[^"]*\"""", lambda quoted: quoted[0][0] * 2, statement)
    if bare.startswith("FETCH") and not one_node:
        return None
    if bare.startswith("DECLARE") and " ORDER BY " in bare:
        query = sqlglot.parse_one(statement.partition(" CURSOR FOR ")[2], read="redshift")
        inner = (select for select in query.find_all(exp.Select) if select is not query)
        if any(select.args.get("order") and not select.args.get("limit") for select in inner):
            return "ORDER BY in a subquery, which orders nothing"
    return next((refusal for pattern, refusal in _REFUSED.items() if re.search(pattern, bare)), None)


def _retyped(description):
    def field(found):
        oid = int.from_bytes(found[2])
        return found[1] + _OIDS.get(oid, oid).to_bytes(4) + found[3]

    return description[:2] + re.sub(rb"(?s)([^\0]*\0.{6})(.{4})(.{8})", field, description[2:])


def _body(stream):
    return stream.read(int.from_bytes(stream.read(4)) - 4)


def _framed(kind, body):
    return kind + struct.pack("!i", len(body) + 4) + body


@contextmanager
def relay(postgres_port):
    """Yields its port."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as server:
        server.postgres_port, server.daemon_threads = postgres_port, True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()
