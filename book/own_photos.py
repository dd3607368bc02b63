# %% [markdown]
# # Your own photos
#
# No benchmark can say which method suits your pictures. Put them in a folder for each class, and three commands find
# out, keep the winner, and use it:
#
# ```sh
# scene-lib compare photos        # writes scene-lib-report/report.html
# scene-lib train photos --method dinov2-probe --out model.safetensors
# scene-lib predict new_photos --model model.safetensors --csv answers.csv
# ```
#
# This chapter takes the same steps in Python. It shows that a comparison is worth as much for what it finds in the
# data as for the method that it picks. The zero-shot cell downloads 0.8 GB, and needs more memory than Binder's 2 GB.

# %% tags=["parameters"]
budget = "quick"  # or "full"
folder = ""  # your dataset directory, with one subdirectory per class

# %% tags=["hide-input"]
import tempfile
import warnings
from pathlib import Path

from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import diagrams, galleries, networks, photos
from scene_lib.checked import escape_markdown, format_table, say
from scene_lib.photos import audit
from scene_lib.photos.advice import recommend_method
from scene_lib.report import chapter
from scene_lib.report.charts import plot_accuracy_against_cost

temporary_directory = tempfile.TemporaryDirectory()
working_directory = Path(temporary_directory.name)
warnings.simplefilter("ignore", sl.SkippedWarning)

# %% tags=["hide-input"] caption="From a folder to predictions." alt="Four boxes in a row: check, compare, train and predict."
diagrams.draw_flowchart(
    {"Check": "unreadable files\nand copies", "Compare": "on the same splits"}
    | {"Train": "on all the images,\nand calibrate", "Predict": "new pictures"}
)

# %% [markdown]
# ## A folder with faults in it
#
# Set `folder` above to use your pictures; [the data page](reference/own-data.md) lists the layouts. Without it, the chapter
# writes some **rendered** scenes to a folder, and spoils it as real folders get spoiled: one file is cut short, one is
# saved again at another size, and one forest is filed under bedrooms.

# %%
scenes = sl.load_dataset(
    folder or photos.write_corrupted_dataset(working_directory / "rendered"), budget
)
skipped_paths = ", ".join(
    escape_markdown(skipped_file.path) for skipped_file in scenes.about.skipped
)
say(
    "There are ",
    chapter.measure_image_count(scenes),
    f" images. Skipped: {skipped_paths or 'none'}.",
)

# %% [markdown]
# A copy in the test set would be scored as if it were new, so copies stay on one side of every split. They are found
# by [matching keypoints and aligning thumbnails](reference/duplicates.md), so mirrored, cropped and re-exposed copies
# count. Two different views of one room are not copies, but leak too: give them one `group` in a `labels.csv`.

# %% caption="The files that show one picture." alt="Two identical rendered scenes, under different file names."
if duplicate_groups := audit.duplicates(scenes):
    display(
        galleries.plot_captioned_images(
            {scene.name: scene for scene in duplicate_groups[0]}
        )
    )

# %% [markdown]
# ## Compare
#
# The command runs eight methods, which `sl.default_methods(scenes)` lists. Three are enough here.

# %%
methods = ["tiny-image", "gist"]
if chapter.has_weights("resnet18"):
    methods.append("imagenet-cnn")
comparison = sl.compare(methods, scenes)
comparison

# %% caption="Accuracy against cost, with 95% intervals." alt="Three points with error bars. The cheapest method is the least accurate."
plot_accuracy_against_cost(list(comparison))

# %% [markdown]
# The recommendation is the most accurate method, unless one that is at least 1.5 times cheaper comes within a point.
# `sl.write_report(comparison, scenes, "report")` writes the page that the command does.
#
# ### Which labels are wrong?
#
# A model cannot judge a label that it was trained on. So each third of the images is predicted by a model fitted on the
# rest. An image is doubted if another class gets twenty times its own class's probability.

# %% caption="The most doubted labels." alt="A rendered forest that is labelled as a bedroom."
best_model = sl.create_method(recommend_method(comparison).best.method)
if suspects := audit.likely_wrong_labels(best_model, scenes):
    suspect_scenes = {
        f"{suspect.scene.name}\n{suspect.instead}?": suspect.scene
        for suspect in suspects
    }
    display(galleries.plot_captioned_images(suspect_scenes))

# %% [markdown]
# ## Train and predict
#
# A method's own probabilities are often too sure, most of all where it multiplies several classifiers' answers. `train`
# therefore fits it first without some images, and finds the temperature $T$ that suits those best
# ([Guo et al., 2017](https://arxiv.org/abs/1706.04599 "cite:guo2017calibration")):
#
# $$
# \hat p_c \propto p_c^{1/T}.
# $$
#
# That changes no decision. The probabilities take all classes to be equally common, and one of them to be right: a
# picture of something else still gets an answer.

# %% caption="Grad-CAM for the predicted class, on scenes that the model has not seen. predict --explain saves such maps." alt="Two rendered scenes, each beside a heat map."
sl.save_model(sl.train(scenes, best_model), working_directory / "model.safetensors")
model = sl.load_model(working_directory / "model.safetensors")
test_images = [
    photos.render_image("bedroom", 900),
    photos.render_image("street", 900),
]
if chapter.has_weights("resnet18") and model.recipe["method"] == "imagenet-cnn":
    display(
        networks.plot_heat_maps(
            test_images, {"Grad-CAM": sl.grad_cam(model, test_images)}
        )
    )

# %% [markdown]
# With no model, [SigLIP](pretrained.ipynb) chooses among names: yours, or 96 common scenes. It has seen none of your
# images, so its probabilities are not calibrated on them.

# %% caption="Zero-shot answers among four names. Photographs by danielbuechele, CC BY 2.0, and from the Middlebury stereo set." alt="A pagoda named a temple, and a workshop named a garage."
if chapter.has_weights("siglip"):
    class_names = ["temple", "garage", "kitchen", "beach"]
    predictions = sl.predict(
        [photos.load_pagoda(), photos.load_workshop()], labels=class_names
    )
    captioned_scenes = {
        f"{prediction.path}: {prediction.label}": prediction.scene
        for prediction in predictions
    }
    display(galleries.plot_captioned_images(captioned_scenes))

# %% [markdown]
# ## More than one machine
#
# With `--scheduler`, the workers of a [Dask cluster](reference/clusters.md) extract features in shards, and run a
# method each. What would Places365's 1,803,460 training images take? The table scales up the recorded seconds of each
# probe on Scene15, whose images have about the same size. **It is arithmetic, not a measurement.**

# %% tags=["hide-input"]
IMAGE_COUNT = 1_803_460
probes = sl.recorded_study("backbones", "scene15")
format_table(
    [
        "Backbone",
        "ms an image",
        "Hours, 2 cores",
        "Minutes, 128 cores",
        "Vectors, GB",
    ],
    (
        [
            escape_markdown(result.backbone),
            f"{1000 * image_seconds:.1f}",
            f"{IMAGE_COUNT * image_seconds / 3600:.1f}",
            f"{IMAGE_COUNT * image_seconds / 64 / 60:.0f}",
            f"{IMAGE_COUNT * result.dimension * 4 / 1e9:.1f}",
        ]
        for result in sorted(probes, key=lambda result: result.seconds)
        for image_seconds in [result.seconds / len(result.labels)]
    ),
)

# %% [markdown]
# The vectors fit in one machine's memory, and their Gram matrix, at 13 TB, in none. So past 8,192 images the
# classifiers stream: each step of the solver is one pass over blocks of rows. [The speed page](reference/speed.md) has
# its measured rate.
#
# ## What this shows
#
# A few hundred pictures rank methods only roughly, so read the intervals before the order. Look at the report's
# pictures too: a copy or a wrong label is cheaper to mend than a method is to improve.
#
# ## Exercises
#
# 1. A tenth of your test labels are wrong. What is the best accuracy that you can measure, and how does the gap between
#    two methods change?
#
#    <details><summary>Solution</summary>
#
#    A perfect method scores 90%. If the wrong labels fall at random, every gap shrinks by about a tenth and the order
#    holds. If they fall on the hard images, even the order can change.
#
#    </details>
#
# 2. In use, nine pictures in ten will be kitchens. How should the probabilities change?
#
#    <details><summary>Solution</summary>
#
#    Multiply each class's probability by its share, and scale the products to add up to one.
#
#    </details>
