"""Draw the manual's pictures anew: the examples' plots, and the demo's report in Chromium."""

import io
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
from PIL import Image
from playwright.sync_api import sync_playwright

HERE = Path(__file__).parent
WIDTH, HEIGHT = 960, 700
# The browser is kept off the network, which it would otherwise try at every start.
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]


def save(image, name):
    """A palette keeps the file small."""
    image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(HERE / name, optimize=True)


def draw_examples():
    plt.switch_backend("agg")
    plt.show = lambda: None
    for script in sorted((HERE.parents[1] / "examples").glob("*.py")):
        png = io.BytesIO()
        runpy.run_path(str(script))["figure"].savefig(png, dpi=110)
        save(Image.open(png), f"{script.stem}.png")


def draw_report():
    """The top of the page, and beside it what drives the model."""
    with TemporaryDirectory() as directory, sync_playwright() as playwright:
        subprocess.run([sys.executable, "-m", "foldwise", "demo"], cwd=directory, check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        tab = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        tab.goto(Path(directory, "foldwise-demo/tumours.study/report.html").as_uri())
        drivers = tab.get_by_text("What drives the predictions").bounding_box()["y"]
        page = Image.open(io.BytesIO(tab.screenshot(full_page=True)))
    both = Image.new("RGB", (2 * WIDTH + 6, HEIGHT + 4), "lightgrey")
    for left, top in ((2, 0), (WIDTH + 4, round(drivers) - 20)):
        both.paste(page.crop((0, top, WIDTH, top + HEIGHT)), (left, 2))
    save(both, "report.png")


draw_examples()
draw_report()
