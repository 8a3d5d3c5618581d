import pytest

from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.federation.admission import Admission
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.messages import PeerError


def test_a_key_file_is_private_and_gives_the_same_identities_again(tmp_path):
    path = tmp_path / "new" / "key"
    first, second = Identity.load_or_create(path), Identity.load_or_create(path)
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]
    assert first.roster_line() == second.roster_line()
    assert first.derive("a").public == second.derive("a").public
    assert len({first.public, first.derive("a").public, first.derive("b").public}) == 3


@pytest.mark.parametrize(
    ("change", "mode", "cause"),
    [
        (lambda text: text, 0o640, "chmod 600"),
        (lambda text: text.replace(b"identity 1", b"identity 2"), 0o600, "newer"),
        (lambda text: text[:-9], 0o600, "damaged"),
        (lambda text: text[:30] + b"00000000" + text[38:], 0o600, "damaged"),
        (lambda text: b"", 0o600, "damaged"),
    ],
)
def test_a_bad_key_file_is_an_error_and_is_left_alone(tmp_path, change, mode, cause):
    path = tmp_path / "key"
    Identity.load_or_create(path)
    path.write_bytes(text := change(path.read_bytes()))
    path.chmod(mode)
    with pytest.raises(StateError, match=cause):
        Identity.load_or_create(path)
    assert path.read_bytes() == text


def test_a_roster_admits_and_encrypts_to_its_members_only():
    a, b, outsider = (Identity.generate() for _ in range(3))
    text = f"# ours\r\n\r\n  {a.roster_line()} first shop\r\n{b.roster_line()}# second\r\n"
    roster = Admission.by_roster("shops", text)
    assert [roster.admits(node) for node in (a, b, outsider)] == [True, True, False]
    assert roster.unseal(b, roster.seal(b"model")) == b"model"
    with pytest.raises(PeerError):
        roster.unseal(outsider, roster.seal(b"model"))


@pytest.mark.parametrize("change", [lambda key: key[:-4], str.swapcase, lambda key: "ключ"])
def test_a_damaged_roster_line_is_named(change):
    key = Identity.generate().roster_line()
    with pytest.raises(ValueError, match="line 3"):
        Admission.by_roster("shops", f"{key}\n\n{change(key)}")
