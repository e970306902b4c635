"""Fails when a Chroma release adds or moves something that the guard relies on."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import isolation_suite
from isolation_suite.plugin.chroma import SERVER_MODULE, internals

READS = """
    _count _fork_count _get _get_collection _get_indexing_status _peek _query _scan _search
    count_collections get_attached_function get_collection get_collection_by_id get_database
    get_max_batch_size get_pre_flight_checks get_tenant get_user_identity get_version heartbeat
    list_collections list_databases supports_base64_encoding
"""
LOCAL = """
    _build_limits _clean_params _cleanup _get_client _raise_chroma_error _validate_dimension
    _validate_embedding_record_set _validate_host dependencies get_api_url get_request_headers
    get_settings require reset_state resolve_url stop
"""
BEHIND_A_GUARDED_CALL = "_make_request _submit_batch start"
CLASSIFIED = {*internals.MUTATORS, *f"{READS} {LOCAL} {BEHIND_A_GUARDED_CALL}".split()}
BACKENDS = internals.EMBEDDED | internals.REMOTE


def methods(cls):
    return {name for name, _ in inspect.getmembers(cls, callable) if not name.startswith("__")}


@pytest.fixture(params=BACKENDS)
def backend(request):
    return getattr(import_module(request.param), BACKENDS[request.param])


def test_every_method_is_classified(backend):
    assert methods(backend) - CLASSIFIED == set(), "add each to MUTATORS, or to a list above"


def test_every_mutator_is_guarded_and_its_arguments_are_understood(backend):
    assert set(internals.MUTATORS) - methods(backend) <= {"attach_function", "detach_function"}
    for name in methods(backend) & set(internals.MUTATORS):
        method = getattr(backend, name)
        assert method.__code__.co_filename == internals.__file__
        parameters = inspect.signature(method).parameters
        change = internals.MUTATORS[name](name, {p: p for p in parameters})
        wanted = {"new_name", "output_collection"} & set(parameters)
        assert wanted <= set(change.names) <= set(parameters)


def test_there_is_no_other_backend():
    from chromadb.api.shared_system_client import SharedSystemClient

    source = inspect.getsource(SharedSystemClient._get_identifier_from_settings)
    accepted = {word for word in source.split('"') if word.startswith("chromadb.")}
    assert accepted == {f"{module}.{name}" for module, name in BACKENDS.items()}


def test_every_watched_module_still_defines_its_classes():
    for module, classes in internals.CLASSES.items():
        for name in classes:
            assert getattr(import_module(module), name) in internals._armed


def test_installing_again_wraps_nothing_twice(backend):
    before = backend._add
    internals.arm()
    assert backend._add is before


def test_every_binding_that_is_taken_for_a_read_exists():
    bindings = import_module(SERVER_MODULE).Bindings
    assert methods(bindings) >= internals.READING_BINDINGS


def test_no_other_module_knows_the_private_api():
    private = re.compile(r"chromadb\.(api\.|types)|_identifier_to_system|\.bindings\b|_api_url")
    sources = Path(isolation_suite.__path__[0]).rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == ["internals.py"]


def test_a_program_outside_tests_loads_nothing_of_ours_until_it_imports_chromadb(new_project):
    code = """if True:
        import sys
        print([name for name in sys.modules if name.startswith("isolation_suite")])
        import chromadb
        print("isolation_suite.plugin.chroma.internals" in sys.modules)
    """
    assert new_project().python("-c", code).stdout == "[]\nFalse\n"
