"""Prints the tables of docs/benchmarks.md, and draws its chart, from the results of compare.py.

python benchmarks/tables.py RESULTS CHART.png
"""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from peers.measure import speed

FRONT_ENDS = {"python": "Python model", "stan": "Stan program", "avx2": "Python, AVX2 only"}
SYSTEMS = {"cmdstan": "CmdStan", "jags": "JAGS", "numpyro": "NumPyro"}


def ratio(result, label):
    return speed(result[label], everything=True) / speed(result["runs"])


def spelled(peer):
    system, variant = peer.split(" ", 1)
    return f"{SYSTEMS.get(system, system)} {variant}"


def rounded(number):
    return f"{float(f'{number:.2g}'):,.10g}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def speeds(results):
    labels = [label for label in FRONT_ENDS if all(label in result for result in results.values())]
    rows = [
        [
            name.rpartition("-")[2],
            f"{result['draws']:,}",
            spelled(result["peer"]),
            rounded(speed(result["runs"])),
            rounded(speed(result[labels[0]], everything=True)),
            *(f"{rounded(ratio(result, label))}×" for label in labels),
        ]
        for name, result in sorted(results.items(), key=lambda item: ratio(item[1], labels[0]))
    ]
    means = [
        statistics.geometric_mean(max(ratio(result, label), 0.01) for result in results.values())
        for label in labels
    ]
    rows.append(["**Geometric mean**", "", "", "", "", *(f"**{rounded(m)}×**" for m in means)])
    header = ["Posterior", "Draws", "Best peer", "Its ESS/s", "mixwell's ESS/s"]
    return table(header + [FRONT_ENDS[label] for label in labels], rows)


def whole_processes(results):
    def cell(runs):
        quickest = min(runs, key=lambda run: run["whole"], default=None)
        return (
            f"{quickest['whole']:.1f} s, {quickest['megabytes']:,.0f} MB" if runs else "cut short"
        )

    def runs_of(result, system):
        return [
            r for name, runs in result["trials"].items() if name.startswith(system) for r in runs
        ]

    # Only CmdStan's first variant compiles.
    systems = {"CmdStan": "cmdstan (dense", "NumPyro": "numpyro", "PyMC, nutpie": "nutpie"}
    systems |= {"stanli": "stanli"}
    rows = [
        [name, cell(result["whole"]), *(cell(runs_of(result, s)) for s in systems.values())]
        for name, result in results.items()
    ]
    return table(["Posterior", "mixwell", *systems], rows)


def chart(results, path):
    names = sorted(results, key=lambda name: ratio(results[name], "python"))
    figure, axes = plt.subplots(figsize=(7.5, 3.8), layout="constrained")
    for label, marker in (("python", "o"), ("stan", "x")):
        ratios = [ratio(results[name], label) for name in names]
        axes.plot(ratios, names, marker, label=FRONT_ENDS[label], markersize=7)
    axes.axvline(1, color="black")
    axes.set(xscale="log", xlabel="Effective draws per second, as a multiple of the best peer's")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    for path in sorted(options.results.glob("*.set.json")):
        results = json.loads(path.read_text())
        print(f"## {path.name.partition('.')[0]}\n", speeds(results), sep="\n")
        if path.name.startswith("ten"):
            print(whole_processes(results))
            chart(results, options.chart)


if __name__ == "__main__":
    main()
