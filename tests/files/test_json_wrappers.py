"""An API's answer is not taken for one row, even when it holds no records."""

import json

import pytest

import onerow
from onerow.core.errors import InputError


@pytest.mark.parametrize(
    ("document", "path"),
    [({"next": None, "results": []}, "results"), ({"took": 1, "hits": {"hits": [{"id": 1}]}}, "hits.hits")],
)
def test_a_wrapper_is_refused(write, document, path):
    source = write("a.json", json.dumps(document))
    with pytest.raises(InputError, match=f"inside '{path}'"):
        onerow.dedupe(source)
    assert onerow.dedupe(source, input_format="jsonl").rows_out == 1


def test_files_of_one_record_may_have_an_empty_list(write, tmp_path):
    for number, tags in enumerate([[], ["a"]]):
        write(f"{number}.json", json.dumps({"id": number, "tags": tags}))
    assert onerow.dedupe(tmp_path).rows_out == 2
