"""Searches in which every proof ends only after its pair is reported."""

import asyncio

from search.generated_suites import generate
from search.searches import assert_sound, search

from isolation_suite.search import effort
from isolation_suite.search.investigate import confirm, prove
from isolation_suite.search.news import Found, Notice


async def explain_once_filed(bench, cause, test):
    while cause.id not in bench.ledger.filed:
        await asyncio.sleep(0)
    return await prove.explain(bench, cause, test)


def test_early_findings_end_as_those_that_waited_for_their_proof(monkeypatch):
    projects = [generate(seed, flaky=False) for seed in range(30)]
    expected = [search(project, 1) for project in projects]
    monkeypatch.setattr(effort, "NOTICE_SECONDS", 0)
    monkeypatch.setattr(effort, "PROOF_WAIT_SECONDS", 0)
    monkeypatch.setattr(confirm, "explain", explain_once_filed)
    all_news = []
    for project, waited in zip(projects, expected, strict=True):
        searched = search(project, 1)
        assert_sound(project, searched)
        assert searched.affected == waited.affected
        assert not any(finding.is_proof_pending for finding in searched.report.findings)
        all_news += searched.news
    findings = [news.finding for news in all_news if isinstance(news, Found)]
    assert any(finding.is_proof_pending for finding in findings)
    assert any(finding.proved for finding in findings)
    assert any(isinstance(news, Notice) and "unconfirmed" in news.text for news in all_news)
