"""Small projects for each build tool. Each has three sources, and prints what their builds hold."""

from pathlib import Path
from typing import NamedTuple

NAMES = ("a", "b", "c")
TSC = Path(__file__).parents[3] / "node_modules" / "typescript"


class Project(NamedTuple):
    needs: str
    files: dict
    source: str  # a path, with {} for the name
    text: str  # its content, with {} for a word
    build: str  # prints a line with `compiled` if it compiles anything
    show: str
    products: tuple  # those that can be in a plan
    ignored: str | None = None  # with a repository, its .gitignore
    policy: str = ""


def made_in(folder, **options):
    rules = (
        f"{folder}prog: {folder}a.o {folder}b.o {folder}c.o\n\t@cat $^ >$@; echo compiled\n"
        f"{folder}%.o: src/%.c\n\t@mkdir -p $(@D); tr a-z A-Z <$< >$@; echo compiled\n"
    )
    products = tuple(folder + name for name in ("prog", "a.o", "b.o", "c.o"))
    return Project(
        "make", {"Makefile": rules}, "src/{}.c", "{}\n", "make -s", f"cat {folder}prog", products, **options
    )


NINJA = """
rule upper
  command = tr a-z A-Z <$in >$out
  description = compiled
rule join
  command = cat $in >$out
  description = compiled
build out/prog: join out/a.o out/b.o out/c.o
""" + "".join(f"build out/{name}.o: upper src/{name}.c\n" for name in NAMES)
MAIN = 'mod a; mod b; mod c;\nfn main() { println!("{} {} {}", a::WORD, b::WORD, c::WORD); }\n'
TSCONFIG = """{"compilerOptions": {"incremental": true, "rootDir": "src", "outDir": "dist",
"module": "commonjs", "lib": ["es5"], "types": [], "skipLibCheck": true}, "include": ["src"]}"""

PROJECTS = {
    "make into an ignored folder": made_in("out/deep/down/here/", ignored="out/\n"),
    "make beside the sources, with no git": made_in("src/"),
    "make into scratch": made_in(
        "build/", ignored="build/\n", policy='[paths]\nscratch = ["build/"]'
    )._replace(products=()),
    "make with tracked products": made_in("generated/", ignored=""),
    "ninja": made_in("out/", ignored="out/\n.ninja_*\n")._replace(
        needs="ninja", files={"build.ninja": NINJA}, build="ninja"
    ),
    "cargo": Project(
        needs="cargo",
        files={
            "Cargo.toml": '[package]\nname = "p"\nversion = "0.1.0"\nedition = "2021"\n',
            "src/main.rs": MAIN,
        },
        source="src/{}.rs",
        text='pub const WORD: &str = "{}";\n',
        build="cargo build --offline 2>&1 | sed s/Compiling/compiled/",
        show="target/debug/p",
        products=(),
        ignored="target/\n",
    ),
    "tsc": Project(
        needs="node",
        files={"tsconfig.json": TSCONFIG},
        source="src/{}.ts",
        text='export const word = "{}";\n',
        build=f"{TSC}/bin/tsc --listEmittedFiles | sed s/TSFILE/compiled/",
        show="cat dist/a.js dist/b.js dist/c.js",
        products=("dist/a.js", "dist/b.js", "dist/c.js"),
        ignored="dist/\n*.tsbuildinfo\n",
    ),
}
