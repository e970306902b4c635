"""Where the standard library keeps state that matters, and where it keeps mere bookkeeping."""

REACH = {
    **dict.fromkeys(
        """sys warnings logging copyreg _sqlite3 _csv encodings.aliases locale shutil urllib.parse
        email.charset http.client socket ssl gettext xml.etree.ElementTree""".split(),  # noqa: SIM905
        1,
    ),
    **dict.fromkeys(("json", "urllib.request", "multiprocessing.context", "unittest.signals"), 2),
    **dict.fromkeys(("asyncio.events", "mimetypes"), 3),
}
"""How many steps are followed into a module, even if the project never names it."""

HIDDEN = {
    "sys": "last_type last_value last_traceback last_exc path_importer_cache lazy_modules",
    "time": "tzname timezone altzone daylight",
    "posix": "environ",
    "builtins": "_",
    "re": "_cache _cache2",
    "linecache": "cache _interactive_cache",
    "inspect": "modulesbyfile _filesbymodname",
    "threading": "_active _limbo _dangling _shutdown_locks _main_thread _counter",
    "logging": "_handlers _handlerList _at_fork_reinit_lock_weakset _lock",
    "tempfile": "_name_sequence",
    "encodings": "_cache",
    "warnings": "onceregistry _onceregistry",
    "_warnings": "_onceregistry",
    "typing": "_cleanups _caches _overload_registry",
    "copyreg": "_extension_cache",
    "weakref": "finalize",
    "subprocess": "_active",
    "sysconfig": "_CONFIG_VARS _CONFIG_VARS_INITIALIZED",
    "platform": "_uname_cache _sys_version_cache _platform_cache",
    "zipimport": "_zip_directory_cache",
    "_asyncio": "_all_tasks _scheduled_tasks",
    "asyncio.tasks": "_all_tasks _scheduled_tasks",
    "concurrent.futures.thread": "_threads_queues",
    "unittest.case": "_module_cleanups",
    "_frozen_importlib_external": "_NamespacePath NamespacePath",
    "importlib.machinery": "NamespacePath",
    "_frozen_importlib": "_module_locks _blocking_on _verbose_message",
}
"""Bookkeeping that changes no result, and state that has a part of its own."""
