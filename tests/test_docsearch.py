import pytest

from tests.harness.docsearch import MANUAL, Docsearch, edited_manual, publish

pytestmark = pytest.mark.crawl


def test_the_word_index_follows_the_site(tmp_path, site):
    docsearch = Docsearch(tmp_path, site)
    publish(site, MANUAL)
    assert docsearch.index() == "Indexed 5 sections, and took out 0 old ones."
    assert docsearch.headings('patches NOT "glued*') == ["Punctures"]

    publish(site, edited_manual())
    assert docsearch.index() == "Indexed 1 sections, and took out 3 old ones."
    assert docsearch.headings("lemon") == ["Descaling"]
    assert docsearch.headings("vinegar cable stems") == []


def test_a_search_before_any_crawl_says_what_to_run(tmp_path, site):
    done = Docsearch(tmp_path, site).run("search", "kettle")
    assert done.returncode == 1
    assert done.stderr.strip() == "There are no sections yet. Run: python -m docsearch index URL"
