from fedsentry.report.tail import Tail, last_lines


def test_each_line_comes_once_wherever_the_writer_pauses(tmp_path):
    path, content = tmp_path / "lines", b"one\ntwo\n\nthree\n"
    for pause in range(len(content)):
        path.write_bytes(content[:pause])
        tail = Tail(path)
        first = list(tail.lines())
        path.write_bytes(content)
        assert not tail.replaced
        assert first + list(tail.lines()) == content.splitlines(keepends=True)


def test_a_file_written_anew_is_noticed_even_if_it_is_longer(tmp_path):
    path = tmp_path / "lines"
    path.write_bytes(b"one\n")
    tail = Tail(path)
    assert list(tail.lines()) == [b"one\n"]
    path.write_bytes(b"two\nthree\n")
    assert tail.replaced


def test_a_long_backlog_starts_at_a_whole_line(tmp_path):
    (tmp_path / "lines").write_bytes(b"one\ntwo\nsix\n")
    found = [list(Tail(tmp_path / "lines").lines(most)) for most in (7, 8)]
    assert found == [[b"six\n"], [b"two\n", b"six\n"]]


def test_lines_come_backwards_whatever_their_length(tmp_path):
    lines = [b"x" * length + b"\n" for length in (3, 700_000, 0, 262_143, 262_139, 10)]
    (tmp_path / "lines").write_bytes(b"".join(lines) + b"torn")
    assert list(last_lines(tmp_path / "lines")) == lines[::-1]
