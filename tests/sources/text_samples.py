"""Small files, for the tests of the text and CSV sources."""

from loader.sources.text_files import CSVDataset

IN_ORDER = {"shuffle": False, "num_parallel_workers": 1}
CLEAN = 'id,score,note\n1,0.5,café\n2,-1.5,"two\nlines, ""quoted"""\n3,2e3,\n'


def save(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def table(folder, content, **options):
    return CSVDataset(save(folder / "table.csv", content), **{**IN_ORDER, **options})
