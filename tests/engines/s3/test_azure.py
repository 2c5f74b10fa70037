"""What only Azure has. test_buckets.py runs its shared tests there too."""

import io
import os
import zipfile

import pyarrow as pa
import pytest

import onerow
from onerow.io.files.object_store.buckets import ObjectReader

GIVEN = [{"id": "a", "zip": "00501"}, {"id": "b", "zip": None}]


def rows(source):
    return onerow.dedupe(source).data.to_pylist()


@pytest.mark.parametrize("name", ["a b%20.csv.gz", "a[1].parquet", "a.orc"])
def test_each_form_of_address(azure, name):
    long = f"abfss://{azure.name}@lake.dfs.core.windows.net"
    onerow.dedupe(pa.Table.from_pylist(GIVEN * 2), output=f"{long}/in/{name}")
    assert azure.names() == [f"in/{name}"]
    assert rows(f"{long}/in/") == rows(azure / f"in/{name}") == rows(f"abfs://{azure.name}") == GIVEN


def test_an_archive_in_a_bucket(bucket):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", "id,zip\na,00501\nb,\n")
    assert rows(bucket.put("in/a.zip", buffer.getvalue())) == rows(bucket / "in/*.zip") == GIVEN


def test_a_blob_replaced_during_a_run_stops_it(azure, monkeypatch):
    place, read = azure.put("a.csv", "n\n1\n"), ObjectReader.read
    monkeypatch.setattr(ObjectReader, "read", lambda self, size: azure.put("a.csv", "n\n2\n") and read(self, size))
    with pytest.raises(onerow.EngineError, match="it was replaced"):
        rows(place)


def test_refusals(azure, monkeypatch):
    place = azure.put("a.csv", "n\n1\n")
    for address, message in [
        (f"abfss://{azure.name}@other.dfs.core.windows.net/b.csv", "another account"),
        (azure / "b#1.csv", "holds #"),
        (azure / "b.csv?sig=s3cret", "no credentials"),
        ("az://missing/b.csv", "no such bucket"),
    ]:
        with pytest.raises(onerow.InputError, match=message):
            onerow.dedupe(place, output=address)
    assert azure.names() == ["a.csv"]
    setting = "AZURE_STORAGE_CONNECTION_STRING"
    monkeypatch.setenv(setting, os.environ[setting].replace("AccountKey=", "AccountKey=AAAA"))
    with pytest.raises(onerow.InputError, match="Check the credentials"):
        rows(place)
