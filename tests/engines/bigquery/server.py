"""The part of BigQuery's REST API that Google's client uses here, on loopback."""

import io
import json
import re
import threading
from base64 import b64encode
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from uuid import uuid4

import pyarrow.parquet as pq

from tests.engines.bigquery import zeta
from tests.engines.bigquery.warehouse import RefusalError, Session, Warehouse

LOCATION = "EU"
PAGE_ROWS = 200


class Api:
    def __init__(self):
        self.warehouse, self.jobs, self.results, self.uploads = Warehouse(), {}, {}, {}
        self.lock = threading.RLock()

    def answer(self, project, rest, parameters, body):
        warehouse = self.warehouse
        match rest:
            case ["jobs"] if "upload_id" in parameters:
                return self._job(self.uploads.pop(parameters["upload_id"]), body)
            case ["jobs"]:
                return self._job(json.loads(body))
            case ["jobs", job]:
                return self.jobs[job]
            case ["queries", job]:
                return self._page(job, parameters)
            case ["datasets"]:
                names = sorted(name for owner, name in warehouse.datasets if owner == project)
                return {"datasets": [{"datasetReference": {"projectId": project, "datasetId": name}} for name in names]}
            case ["datasets", dataset, *inner] if (project, dataset) in warehouse.datasets:
                return self._metadata((project, dataset), inner)
        raise RefusalError(f"Not found: {'/'.join(rest)}", "notFound", 404)

    def _metadata(self, dataset, inner):
        reference, tables = dict(zip(("projectId", "datasetId"), dataset, strict=True)), self.warehouse.tables
        if not inner:
            return {"datasetReference": reference, "location": LOCATION}
        if inner == ["tables"]:
            return {"tables": [{"tableReference": reference | {"tableId": p[2]}} for p in tables if p[:2] == dataset]}
        if (table := tables.get((*dataset, inner[1]))) is None:
            raise RefusalError(f"Not found: Table {inner[1]}", "notFound", 404)
        if inner[2:]:
            return {"rowAccessPolicies": table.about.get("rowAccessPolicies", [])}
        resource = {"tableReference": reference | {"tableId": inner[1]}, "schema": {"fields": table.fields}}
        resource |= {"streamingBuffer": {"estimatedRows": str(len(table.streamed))}} if table.streamed else {}
        return resource | {"type": "TABLE", "location": LOCATION, "numRows": str(len(table.rows))} | table.about

    def _job(self, job, upload=None):
        ((kind, config),) = [
            (kind, job["configuration"][kind]) for kind in {"query", "load"} & set(job["configuration"])
        ]
        sessions, name = self.warehouse.sessions, job["jobReference"]["jobId"]
        if name in self.jobs:
            raise RefusalError(f"Already Exists: Job {name}", "duplicate", 409)
        session_id = next((found["value"] for found in config.get("connectionProperties", ())), None)
        if config.get("createSession"):
            sessions[session_id := uuid4().hex] = Session()
        session = sessions[session_id] if session_id else Session()
        job["jobReference"].setdefault("location", LOCATION)
        job |= {"status": {"state": "DONE"}, "statistics": {"sessionInfo": {"sessionId": session_id}}}
        self.warehouse.requests.append("dry run" if job["configuration"].get("dryRun") else kind)
        if job["configuration"].get("dryRun"):
            fields, size = self.warehouse.dry_run(config["query"], session)
            job["statistics"]["query"] = {"schema": {"fields": fields}, "totalBytesProcessed": str(size)}
            return job
        try:
            if kind == "load":
                self.warehouse.before("LOAD")
                assert config["destinationTable"]["datasetId"] == "_SESSION"
                session.temporary[config["destinationTable"]["tableId"],] = _loaded(upload, config["schema"]["fields"])
            else:
                script, limit = config["query"].split(";\n"), int(config.get("maximumBytesBilled", 0))
                self.results[name], size = self.warehouse.run_script(script, session, limit)
                job["statistics"]["query"] = {"totalBytesProcessed": str(size)}
                if len(script) == 1:  # those of a script are on its child jobs
                    job["statistics"] |= self.results[name].about
        except (RefusalError, zeta.ServerError) as error:
            detail = _refusal(error).detail
            job["status"] |= {"errorResult": detail, "errors": [detail]}
        self.jobs[name] = job
        return job

    def _page(self, job, parameters):
        result, start = self.results[job], int(parameters.get("pageToken") or 0)
        end = start + min(int(parameters.get("maxResults", PAGE_ROWS)), PAGE_ROWS)
        page = {"jobComplete": True, "jobReference": self.jobs[job]["jobReference"], "totalRows": str(len(result.rows))}
        page |= {"schema": {"fields": result.fields}}
        page |= {"rows": [_row(row, result.fields) for row in result.rows[start:end]]} if end > start else {}
        return page | ({"pageToken": str(end)} if start < end < len(result.rows) else {})


def _loaded(upload, fields):
    def plain(value):
        if isinstance(value, dict):
            return tuple(map(plain, value.values()))
        return [*map(plain, value)] if isinstance(value, list) else value

    return zeta.Table([*map(_legacy, fields)], [*map(plain, pq.read_table(io.BytesIO(upload)).to_pylist())])


def _legacy(field):
    """The API takes both names of a type, and answers with the older."""
    kind = {"INT64": "INTEGER", "FLOAT64": "FLOAT", "BOOL": "BOOLEAN"}.get(field["type"], field["type"])
    return field | {"type": kind} | ({"fields": [*map(_legacy, field["fields"])]} if "fields" in field else {})


def _row(values, fields):
    return {"f": [{"v": _cell(value, field)} for value, field in zip(values, fields, strict=True)]}


def _cell(value, field):
    if field.get("mode") == "REPEATED":
        return [{"v": _cell(item, field | {"mode": "NULLABLE"})} for item in value or ()]
    if value is None:
        return None
    match field["type"]:
        case "RECORD":
            return _row(value, field["fields"])
        case "BYTES":
            return b64encode(value).decode()
        case "TIMESTAMP":
            return str((value - zeta.EPOCH) // timedelta(microseconds=1))
        case "DATE" | "TIME" | "DATETIME":
            return value.isoformat()
        case "NUMERIC" | "BIGNUMERIC":
            return re.sub(r"\.?0*$", "", f"{value:f}", count=1) or "0"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _refusal(error):
    return error if isinstance(error, RefusalError) else RefusalError(str(error))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        api, url = self.server.api, urlsplit(self.path)
        body, parameters = self.rfile.read(int(self.headers.get("Content-Length", 0))), dict(parse_qsl(url.query))
        project, *rest = map(unquote, url.path.partition("/projects/")[2].split("/"))
        if parameters.get("uploadType") == "resumable":
            api.uploads[upload := uuid4().hex] = json.loads(body)
            return self._send(200, {}, f"http://{self.headers['Host']}{url.path}?upload_id={upload}")
        try:
            with api.lock:
                api.warehouse.before(f"{self.command} {url.path}")
                answer = api.answer(project, rest, parameters, body)
        except Exception as error:  # any other answer, and the client would retry for minutes
            refusal = _refusal(error)
            return self._send(refusal.status, {"error": {"message": str(refusal), "errors": [refusal.detail]}})
        return self._send(200, answer)

    do_POST = do_PUT = do_GET

    def _send(self, status, answer, location=""):
        text = json.dumps(answer).encode()
        self.send_response(status)
        for header in {"Content-Type": "application/json", "Content-Length": len(text), "Location": location}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


@contextmanager
def running():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.api = Api()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", server.api.warehouse
        server.shutdown()
