# %% [markdown]
# # Indoor or outdoor
#
# The coarsest question about a scene is whether it has a roof.
# [Ciubotariu et al., 2021](reference/bibliography.md "cite:ciubotariu2021") answer it in a set of slides. They use
# DIODE, a dataset of indoor and outdoor images with depth, and report that one number, the mean depth, lifts a
# classifier of mean colours from 69% to 88%. This chapter builds their methods and the three that they cite.
#
# **Their table is not yet reproduced.** Neither DIODE nor the weights of their segmentation network could be had. The
# methods for photographs run here on Scene15's real indoor and outdoor classes. Those for depth run on the rendered
# `rooms`, which show how a method works and prove nothing about real scenes. With the data and the weights, this reruns
# the table and prints it beside theirs:
#
# ```sh
# scene-lib data download diode && scene-lib indoor-outdoor diode
# ```
#
# That uses DIODE's 771 validation frames, split by place. The slides describe all 27,858 frames and not their split, so
# expect the figures to differ.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
import scene_lib as sl
from scene_lib.book.experiments import depth_slides
from scene_lib.book.figures import depth, diagrams
from scene_lib.checked import Measured, say
from scene_lib.data.datasets import relabel_indoor_outdoor
from scene_lib.evaluation.binary import evaluate_binary
from scene_lib.report import chapter

photographs = relabel_indoor_outdoor(
    chapter.dataset_or_rooms("scene15", budget, 40)
)
rooms = sl.load_dataset("rooms-in-out", budget, per_class=25)

# %% [markdown]
# ## The published table
#
# Indoor is the positive class: *sensitivity* is the share of indoor images that are found, and *specificity* that of
# outdoor ones. The slides do not say so, but their accuracies fit only if about a third of the images are positive.

# %% tags=["hide-input"]
depth_slides.format_published_table()

# %% [markdown]
# Two things can be read off it. `grid-rgb` finds almost no indoor image, so its 69% is the share of the larger class.
# And in all rows but one their AUC, the area under the ROC curve, is the mean of specificity and sensitivity, which is
# what the area comes to when it is computed from hard decisions. Below, that mean is called *balanced*, and AUC is the
# area under the curve of the probabilities.
#
# ## The methods

# %% tags=["hide-input"] caption="The slides' two kinds of feature." alt="Two rows of boxes, from cell means and from DPT's encoder to a perceptron."
diagrams.draw_flowchart(
    {"1, 4 or 16 cells": "of the image", "Means": "of colour, and of depth"}
    | {"Perceptron": "indoor or outdoor"},
    {"DPT": "trained for depth\nor segmentation", "Encoder": "its coarsest map"}
    | {"Perceptron": "indoor or outdoor"},
)

# %% tags=["hide-input"]
say(*map(chapter.format_recipe, ["grid-rgb", "grid-rgbd"]))

# %% [markdown]
# A dense prediction transformer, or DPT ([Ranftl et al., 2021](https://arxiv.org/abs/2103.13413 "cite:ranftl2021")),
# gives a depth or a label for every pixel. Its encoder's output serves as the feature. `dpt-de` has the weights for
# depth. The two methods on the weights for segmentation have run only on small random networks in the published format.

# %% tags=["hide-input"]
say(*map(chapter.format_recipe, ["dpt-de", "dpt-ss", "dpt-ss-depth"]))

# %% [markdown]
# The earlier methods are those of [Cvetkovic et al., 2014](reference/bibliography.md "cite:cvetkovic2014"),
# [Tahir et al., 2015](reference/bibliography.md "cite:tahir2015") and
# [Raja et al., 2013](reference/bibliography.md "cite:raja2013").

# %% tags=["hide-input"]
say(*map(chapter.format_recipe, ["colour-texture-svm", "gist-mlp", "hsv-grid-knn"]))

# %% [markdown]
# ## Why depth should help
#
# Walls keep indoor distances short.

# %% caption="Depths in the rendered scenes. The sky has no depth, and is left out." alt="Two histograms on a logarithmic axis. Indoor depths end below ten metres, and outdoor ones have a long tail."
depth.plot_depth_histograms(rooms)

# %% [markdown]
# The slides look for clusters before they train. They pass the features through $\operatorname{asinh}$, which is linear
# near zero and logarithmic far from it, and embed them in three dimensions by t-SNE, with perplexity 20, learning rate
# 3 and 1,000 iterations. They score the result by a *precision* that they do not define. Ours is the share of a point's
# ten nearest neighbours, outside its own group, that have its label, averaged within each class and then over both.
# Mixed classes give one half. Colours are in 0…255 and depth is in metres, so both come out as logarithms.

# %% caption="t-SNE of four cells' means, without depth and with it." alt="Two three-dimensional scatter plots. Indoor and outdoor points overlap in the first, and separate in the second."
embeddings = {
    name: depth_slides.embed_scenes(sl.create_method(name, cells=4), rooms)
    for name in ("grid-rgb", "grid-rgbd")
}
depth.plot_embeddings(embeddings)

# %% tags=["hide-input"]
say(
    *(
        say(f"- The precision of `{name}` is ", precision, ".\n")
        for name, (_, _, value) in embeddings.items()
        for precision in [Measured(name, value, 0.05, rooms.fingerprint)]
    )
)

# %% [markdown]
# ## A live comparison
#
# Brackets hold 95% intervals. First the photographs:

# %%
methods = ["grid-rgb", "hsv-grid-knn", "gist-mlp"]
depth_slides.format_metrics_table(
    evaluate_binary(method, photographs) for method in methods
)

# %% [markdown]
# And the rendered scenes:

# %%
methods = ["grid-rgb", "grid-rgbd"]
depth_slides.format_metrics_table(
    evaluate_binary(method, rooms) for method in methods
)

# %% [markdown]
# ## The recorded results
#
# Records keep decisions and not probabilities, so these have no AUC. Scene15 is grey, which leaves the methods that use
# colour only its brightness.

# %% tags=["hide-input"]
scene15_results = sl.recorded_study("indoor-outdoor", "scene15-in-out")
depth_slides.format_metrics_table(scene15_results)

# %% [markdown]
# DPT is large, so it ran on a small sample:

# %% tags=["hide-input"]
dpt_results = sl.recorded_study("dpt", "scene15-in-out")
depth_slides.format_metrics_table(dpt_results)

# %% [markdown]
# On the rendered scenes, depth is exact:

# %% tags=["hide-input"]
rendered_results = sl.recorded_study("indoor-outdoor", "rooms-in-out")
depth_slides.format_metrics_table(rendered_results)

# %% tags=["hide-input"]
say(
    f"- {chapter.describe_comparison(scene15_results['grid-rgb (cells=16)'], scene15_results['grid-rgb'])}.\n",
    f"- {chapter.describe_comparison(scene15_results['imagenet-cnn'], scene15_results['gist-mlp'])}.\n",
    f"- {chapter.describe_comparison(dpt_results['imagenet-cnn'], dpt_results['dpt-de'])}, on the sample.\n",
    f"- {chapter.describe_comparison(rendered_results['grid-rgbd'], rendered_results['grid-rgb'])}, "
    "on rendered scenes.",
)

# %% [markdown]
# ## What this shows
#
# On Scene15 the question is nearly solved: a probe on ResNet-18 misses hardly an image, and texture alone comes within
# a few points of it. One mean brightness is no better than chance, and sixteen give only a rough layout. On the small
# sample, DPT's encoder, which learned depth, is behind the far smaller ImageNet network.
#
# Depth settles the rendered scenes, but their rooms were built small and their landscapes large. Whether it adds
# nineteen points on real ones, as the slides report, is open until someone runs the command above.
#
# ## Exercises
#
# 1. A third of a test set is indoors. What do accuracy, sensitivity and specificity come to for a classifier that
#    always says "outdoor"?
#
#    <details><summary>Solution</summary>
#
#    Two thirds, zero and one. Compare the first rows of the published table.
#
#    </details>
#
# 2. DIODE's images are cut from a few scans of a few places. Why does the loader split by place?
#
#    <details><summary>Solution</summary>
#
#    Images of one scan overlap. Split at random, a classifier could recognise the place and ignore the class. The
#    validation set has three places of each class, so expect wide intervals.
#
#    </details>
