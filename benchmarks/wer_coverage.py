"""Print how often the paired test's 95% interval holds the true difference in WER."""

from tests.support.wer_coverage import coverage

if __name__ == "__main__":
    print("speakers, seed effect in points, coverage")
    for speakers in (5, 25, 100):
        for seed_effect in (0.0, 0.5, 2.0):
            print(speakers, seed_effect, coverage(speakers, seed_effect, corpora=500, draws=2000), flush=True)
