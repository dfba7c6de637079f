"""Keeps the garbage collector from walking all collected tests and the SDKs again and again."""

import gc


def pytest_configure(config):
    gc.set_threshold(50_000)


def pytest_collection_finish(session):
    gc.freeze()
