"""Finding one's way in a plan: its files, lines, steps, commits and commands."""

from tests.support import PYTHON, populate, repository, run, script, write
from tests.web.actions import LINES, edit, file, line, press, send_back
from tests.web.test_showing import MARKUP, png

# Each character's left edge, in the order of the text.
LEFTS = """(element) => {
    const [walker, range, found] = [document.createTreeWalker(element, 4), new Range(), []];
    for (let text; (text = walker.nextNode()); ) for (let at = 0; at < text.length; at++) {
        range.setStart(text, at);
        range.setEnd(text, at + 1);
        found.push(range.getBoundingClientRect().left);
    }
    return found;
}"""


def test_hebrew_reads_from_the_right_and_swaps_no_words_of_code(make_guard, ws, visit, expect):
    one, other = "\u05d0\u05d1\u05d2", "\u05d3\u05d4\u05d5"
    heart, family = "\u2764\ufe0f", "\U0001f468\u200d\U0001f469"
    populate(ws, {one: "x\n"})
    guard = make_guard('[commands.cp]\ndecision = "ask"\nany_args = true\nnetwork = true\n')
    write(guard, "a.py", f"f({one}, {other})\n# {one} {other}\n# {heart} {family} a\ufe0f \u202e\n")
    write(guard, "a.txt", f"{one} {other}\n")
    guard.call("move_file", {"source": one, "destination": other})
    guard.call("run_command", {"command": ["cp", one, other]})
    page = visit()
    code = file(page, "a.py").locator(".code")
    expect(code.last).to_have_text(f"# {heart} {family} a\\ufe0f \\u202e")

    def order(element):
        lefts, text = element.evaluate(LEFTS), element.text_content()
        first, second = (lefts[text.index(word) :][:3] for word in (one, other))
        assert all(word[0] > word[1] > word[2] for word in (first, second)), text
        return "as written" if first < second else "from the right"

    for element in (code.first, page.locator(".action code"), file(page, other).get_by_role("heading")):
        assert order(element) == "as written"
    for element in (code.nth(1), file(page, "a.txt").locator(".code")):
        assert order(element) == "from the right"


def test_a_file_and_a_line_lead_to_the_steps_in_force(make_guard, ws, visit, expect):
    guard = make_guard(policy="dev")
    populate(ws, {"a.py": LINES})
    for number in range(1, 8):
        edit(guard, "a.py", f"value_{number} = {number}\n", f"value_{number} = 'step {number}'\n")
    guard.rewind(6)
    run(guard, "sed -i /value_9.=/d a.py")
    page = visit()
    card = file(page, "a.py")
    expect(card.locator(".steps a")).to_have_text(list("1234568"))
    line(card, "old9").focus()
    page.keyboard.press("w")
    expect(page.locator(".why")).to_contain_text("Removed in step 8")
    expect(page.locator(".why p")).to_have_text("Ran sed -i /value_9.=/d a.py")
    press(card, "Why line 3?")
    page.get_by_role("link", name="Written in step 3").click()
    expect(page.locator(".line.add .code")).to_have_text(["value_3 = 'step 3'"])
    expect(page.locator(".timeline .subject")).to_contain_text([*["Edited a.py"] * 7, "Ran sed"])
    expect(page.locator(".timeline li", has_text="Taken back")).to_have_count(1)
    page.keyboard.press("?")
    expect(page.locator("dialog")).to_contain_text("rShow the new version")


def test_going_to_a_file_takes_the_exact_path_first(make_guard, ws, visit, expect):
    populate(ws, {"before.py": LINES})
    names = ["docs/src/a.py", "src/a.py", "x", "a\nb", "a\\nb", *(f"many/{n}/x.txt" for n in range(450))]
    code = f"for name in {names!r}: os.makedirs('./' + os.path.dirname(name), 0o755, True); open(name, 'w')"
    script(make_guard(PYTHON), f"import os\nos.rename('before.py', 'after.py')\n{code}")
    page = visit()
    expect(page.get_by_role("heading", level=1)).to_have_text("456 files")
    expect(page.locator(".tabs .chip").first).to_have_text("456")
    asked = {"src/a.py": "src/a.py", "./x": "x", "before": "after.py", "x.txt": "many/0/x.txt"}
    for typed, name in (asked | {"a\\nb": "a\\nb", "a\\\\nb": "a\\\\nb"}).items():
        page.get_by_label("Go to a file").fill(typed)
        page.keyboard.press("Enter")
        expect(file(page, name)).to_be_focused()
        expect(file(page, name)).to_be_in_viewport()


def test_failures_stay_in_sight_and_each_command_opens_its_output(make_guard, ws, visit, expect):
    flaky = f"seq 101 130; echo '{MARKUP}'; test -e /tmp/ran"
    populate(ws, {"flaky.sh": flaky, "broken.sh": "echo it broke; exit 2"})
    guard = make_guard("[sandbox]\nkeep_tmp = true\n", preset="dev")
    run(guard, "sh broken.sh")
    write(guard, "a", "1")
    for command in ("sh flaky.sh", "touch /tmp/ran", "sh flaky.sh"):
        run(guard, command)
    for number in range(8):
        run(guard, f"python3 -c 'print({number} * 111)'")
    page = visit()
    failed = page.locator(".evidence .failed")
    expect(failed).to_contain_text(["sh flaky.sh exit 1", "sh broken.sh exit 2"])
    expect(failed.locator("pre")).to_contain_text([MARKUP.replace("\u202e", "\\u202e"), "it broke"])
    expect(failed.first).not_to_contain_text("101")
    press(failed.first, "Output of sh flaky.sh")
    expect(failed.first).to_contain_text("101")
    expect(page.locator(".passed pre")).to_have_count(0)
    press(page, "Output of python3 -c 'print(7 * 111)'")
    expect(page.locator(".passed pre")).to_contain_text("777")


def test_a_search_finds_what_is_folded_unchanged_removed_or_not_loaded(make_guard, ws, visit, expect):
    repository(ws, {".gitignore": "built\n", "a.py": LINES.replace("= 50", "= 'Needle'") + "needle = 0\n"})
    guard = make_guard(PYTHON)
    edit(guard, "a.py", "needle = 0\n", "")
    code = "import os; os.mkdir('built'); open('built/x', 'w').write('a needle <b>folded</b>')\n"
    code += "for n in range(60): open(f'built/{n}', 'w'); open(f'f{n}', 'w').write('hay')\n"
    script(guard, code + "open('long', 'w').write('hay\\n' * 3000 + 'NEE' + 'DLE\\n' + 'hay\\n' * 50)")
    page = visit()
    file(page, "a.py").get_by_label("Viewed").check()
    page.keyboard.press("Control+f")
    page.keyboard.type("needle")
    expect(page.locator("#hits .hit").nth(3)).to_have_text("+1a needle <b>folded</b>")
    for name, place in (("a.py", 50), ("a.py", "old101"), ("long", 3001), ("built/x", 1)):
        page.keyboard.press("Enter")
        expect(line(file(page, name), place)).to_be_in_viewport()
        expect(line(file(page, name), place)).to_contain_class("found")
        expect(page.get_by_label("Search the plan")).to_be_focused()
    page.keyboard.type("ss")
    expect(page.locator("#total")).to_have_text("No match")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Go to a file")).to_be_visible()


def test_each_commit_is_read_and_commented_on_its_own(make_guard, ws, visit, expect):
    repository(ws, {"old.py": LINES, "plot.png": png(5)})
    guard = make_guard(policy="dev")
    script(guard, f"open('plot.png', 'wb').write({png(7)!r})")
    run(guard, "git mv old.py new.py && sed -i 's/= 50$/= \"draft\"/' new.py")
    author = "--author 'Ada <ada@example.com>' --date 2020-03-04T12:00:00Z"
    run(guard, f"git commit -qa {author} -m 'Move <b>it</b>' -m 'And why.'")
    run(guard, "sed -i s/draft/final/ new.py && git commit -qam Finish")
    page = visit()
    expect(page.get_by_role("heading", level=1)).to_have_text("2 files and 2 commits")
    page.get_by_role("link", name="Move <b>it</b>").click()
    expect(page.locator(".about")).to_contain_text("Ada <ada@example.com> · Mar")
    expect(page.locator(".about")).to_contain_text("2020")
    expect(page.locator(".about blockquote")).to_have_text("And why.")
    expect(file(page, "new.py").get_by_role("heading")).to_have_text("old.py → new.py")
    expect(file(page, "new.py").locator("ins.t-string")).to_have_text('"draft"')
    expect(file(page, "plot.png").get_by_role("img")).to_have_count(2)
    for name, text in (("Comment on line 50", "not a draft"), ("Comment on this commit", "split this")):
        press(page, name)
        page.keyboard.type(text)
    page.locator(".timeline a").last.click()
    expect(page.locator(".line.add .code")).to_have_text(['value_50 = "final"'])
    expect(page.get_by_role("textbox")).to_have_count(0)
    page.go_back()
    expect(page.get_by_role("textbox")).to_have_count(2)
    page.get_by_role("link", name="Back to the whole plan").click()
    send_back(page)
    oid = run(guard, "git rev-parse HEAD~")
    notices, commit = "\n".join(oid.notices), f"the commit {oid.data['stdout'][:10]} (Move <b>it</b>)"
    assert f'new.py:50 in {commit} (`value_50 = "draft"`): not a draft' in notices
    assert f"on {commit}: split this" in notices
