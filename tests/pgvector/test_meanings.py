from tests.harness.docsearch import MANUAL, Docsearch, edited_manual, publish

MODEL = "Xenova/all-MiniLM-L6-v2"


def test_only_changed_sections_are_embedded_again(tmp_path, site, postgres_server):
    docsearch = Docsearch(
        tmp_path, site, DOCSEARCH_DATABASE=postgres_server.url, DOCSEARCH_MODEL=MODEL
    )
    publish(site, MANUAL)
    assert docsearch.index() == "Indexed 5 sections, and took out 0 old ones."
    assert docsearch.headings("when to prune flowers")[0] == "Roses"

    publish(site, edited_manual())
    assert docsearch.index() == "Indexed 1 sections, and took out 3 old ones."
    best, *others = docsearch.headings("mending a flat wheel")
    assert (best, sorted(others)) == ("Punctures", ["Boiling", "Descaling"])
