"""patchforge's own speed: python benchmarks/overheads.py LLAMA_CPP_CHECKOUT

The checkout is cloned, not changed. The trace takes 2 GB of temporary space.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MMQ = "ggml/src/ggml-cuda/mmq.cuh"
NAME = "void mlx::core::rocm::kernel_{}<hip_bfloat16, unsigned char, 4, 32, false, 16>(" + "float const*, " * 9 + "int)"


def timed(*arguments: object) -> tuple[float, int]:
    """Seconds, and peak memory in MB."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "patchforge", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - started, usage.ru_maxrss >> 10


def git(clone: Path, *arguments: str) -> None:
    subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-C", clone, *arguments], check=True)


def functions(count: int) -> str:
    return "".join(f"int f{n}(int a) {{\n    int x = a * {n};\n    return x + {n};\n}}\n\n" for n in range(count))


def write_history(clone: Path, commits: int, touching_every: int) -> None:
    text, stream = (clone / MMQ).read_bytes(), b""
    for number in range(commits):
        path, data = (MMQ, text + b"// %d\n" % number) if number % touching_every == 0 else ("notes", b"%d" % number)
        stream += b"commit refs/heads/history\ncommitter A <a@example.org> 0 +0000\ndata 1\nx\n"
        stream += b"from HEAD^0\n" * (number == 0) + b"M 644 inline %s\ndata %d\n%s\n" % (
            path.encode(),
            len(data),
            data,
        )
    subprocess.run(["git", "-C", clone, "fast-import", "--quiet", "--force"], input=stream, check=True)


def write_trace(path: Path, dispatches: int) -> None:
    names = [NAME.format(index) for index in range(50)]
    with path.open("w") as stream:
        stream.write("Kind,Agent_Id,Queue_Id,Thread_Id,Dispatch_Id,Kernel_Id,Kernel_Name,Correlation_Id,")
        stream.write("Start_Timestamp,End_Timestamp,Private,Group,WX,WY,WZ,GX,GY,GZ\n")
        for n in range(dispatches):
            start = 8819330200067564 + 5000 * n
            stream.write(
                f'"KERNEL_DISPATCH",1,1,69,{n},16,"{names[n % 50]}",{n},{start},{start + 4000},0,0,64,1,1,1024,1024,1\n'
            )


def time_stack(clone: Path, patches: Path, count: int) -> None:
    """Each patch requires the last, and adds a line to the same 5,000-line file."""
    (clone / "many.cpp").write_text(functions(1000))
    for number in range(1, count + 1):
        (patches / f"p{number}").mkdir(parents=True, exist_ok=True)
        (patches / f"p{number}/patch.toml").write_text(
            f'target = "llama.cpp"\nsummary = "s"\nrequires = {[f"p{number - 1}"] * (number > 1)}\n[[edits]]\n'
            f'file = "many.cpp"\nfunction = "f{number * 1000 // count - 1}"\naction = "insert-before"\n'
            f'find = "return x"\ntext = "x += {number};"\n'
        )
    for command in ("apply", "status", "revert"):
        seconds, _ = timed(command, f"p{count}", "-C", clone, "--patches", patches)
        records = sum(path.stat().st_size for path in clone.glob(".git/patchforge/applied.json"))
        print(f"{command}, a stack of {count}: {seconds:.1f} s, records {records // 1000} kB")


def time_carrying(clone: Path, folder: Path, patches: int, edits: int) -> None:
    """Each edit has a function of its own in one file, and upstream then renames one of them."""
    file, where = clone / f"{folder.name}.cpp", ("-C", clone, "--patches", folder)

    def replace(old: str, new: str) -> None:
        file.write_text(file.read_text().replace(old, new))

    folder.mkdir()
    file.write_text(functions(patches * edits))
    git(clone, "add", file.name)
    git(clone, "commit", "-qm", "Add functions")
    for patch in range(patches):
        for number in range(patch * edits, (patch + 1) * edits):
            replace(f"x + {number};", f"x - {number};")
        timed("new", f"{folder.name}-{patch}", *where)
    replace("x - 0;", "x - 0 - a;")
    refresh, _ = timed("refresh", f"{folder.name}-0", *where)
    timed("revert", *where)
    replace("int f9(", "int g9(")
    git(clone, "commit", "-qam", "Rename a function")
    rebase, _ = timed("rebase", *(f"{folder.name}-{patch}" for patch in range(patches)), *where)
    timed("revert", *where)
    print(f"{patches} patches of {edits} edits: refresh {refresh:.2f} s, rebase {rebase:.2f} s")


def time_export(scratch: Path, count: int) -> None:
    """Each result has 10 rows with 40 fields, as llama-bench's do."""
    fields = {f"field_{number}": "some setting" for number in range(40)}
    samples = [{"model": "m", "test": f"pp{size}", "value": 1.0, "fields": fields} for size in range(10)]
    results = [
        {"run": {"id": f"r{n}", "kind": "import", "level": "imported"}, "samples": samples} for n in range(count)
    ]
    file = scratch / "results.json"
    file.write_text(json.dumps({"patchforge_results": 1, "results": results}))
    os.environ["PATCHFORGE_HOME"] = str(scratch / f"store-{count}")
    for command in (("import", file), ("results", "export", "-o", file)):
        seconds, memory = timed(*command)
        print(f"{command[0]}, {count} results ({file.stat().st_size >> 20} MiB): {seconds:.1f} s, {memory} MB")


def main(checkout: str, scratch: Path) -> None:
    os.environ["PATCHFORGE_HOME"] = str(scratch)
    clone = scratch / "llama.cpp"
    subprocess.run(["git", "-c", "advice.detachedHead=false", "clone", "-q", checkout, clone], check=True)
    steps = {"--help": ["--help"]} | {
        name: [name.split()[0], "-C", clone] for name in ("status", "apply", "status applied", "revert")
    }
    rounds = [{name: timed(*arguments)[0] for name, arguments in steps.items()} for _ in range(7)]
    for name in steps:
        print(f"{name}: {statistics.median(times[name] for times in rounds):.2f} s")
    for count in (100, 1000):
        time_stack(clone, scratch / "patches", count)
    for patches, edits in ((1, 100), (1, 1000), (10, 1), (100, 1)):
        time_carrying(clone, scratch / f"carried{patches}x{edits}", patches, edits)
    write_trace(scratch / "trace.csv", 6_000_000)
    os.sync()  # Or the flushing would be timed too.
    print(
        "profile of 6 million dispatches: {:.1f} s, {} MB".format(
            *timed("profile", "mxfp4-word-path", "--from", scratch / "trace.csv")
        )
    )
    write_history(clone, 1000, 10)
    seconds, _ = timed("drift", "moe-compact-grid", "-C", clone, "HEAD..history")
    print(f"drift over 1,000 commits, 100 of which touch mmq.cuh: {seconds:.1f} s")
    for count in (2_000, 20_000):
        time_export(scratch, count)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
