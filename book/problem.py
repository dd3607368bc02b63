# %% [markdown]
# # The problem and its challenges
#
# A scene classifier names the kind of place that a picture shows. That sounds like naming an object, but a scene has no
# single subject: it is objects, surfaces and their arrangement, and any of them may be missing. The
# [survey](https://arxiv.org/abs/2101.10531 "cite:zeng2021") names three difficulties. Pictures of one class vary, some
# classes overlap, and time is short. This chapter measures the first two, and then maps the methods of the book.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
import numpy as np
from IPython.display import display

import scene_lib as sl
from scene_lib.book.experiments import variation
from scene_lib.book.figures import datasets, diagrams, galleries
from scene_lib.checked import Measured, format_table
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget)
labels = np.unique(scenes.labels, return_inverse=True)[1]

# %% [markdown]
# ## One class, many pictures
#
# Light, viewpoint and furniture all change while the label stays the same.

# %% tags=["hide-input"] caption="Four bedrooms. They are rendered, and vary less than real ones." alt="Four rendered bedrooms with different colours, furniture and viewpoints."
rooms = sl.load_dataset("rooms", "quick", 4)
bedrooms = rooms[rooms.labels == "bedroom"]
galleries.plot_captioned_images(
    {f"Bedroom {index}": scene for index, scene in enumerate(bedrooms, 1)}
)

# %% [markdown]
# This is *intraclass variation*. To measure it, describe each picture by a vector $x$, and ask what share of the
# vectors' variance is left once the class $c$ is known:
#
# $$
# \frac{\mathbb{E} \, \lVert x - \mu_c \rVert^2}{\mathbb{E} \, \lVert x - \mu \rVert^2}.
# $$
#
# It is 0 if each class is one point, and 1 if the class says nothing about where a vector lies. The table has it for
# three descriptions, with the share of pictures whose nearest neighbour is of another class. The last is
# the top layer of ResNet-18, a network that was trained to name objects.

# %%
methods = {"Pixels": "tiny-image", "Texture and layout": "gist"}
if chapter.has_weights("resnet18"):
    methods["A pre-trained network"] = "imagenet-cnn"
vectors = {
    title: sl.create_method(name)[:-1].fit_transform(scenes)
    for title, name in methods.items()
}

rows = []
for title, features in vectors.items():
    within_variance = variation.compute_within_class_variance_ratio(
        features, labels
    )
    neighbour_error = variation.compute_nearest_neighbour_error(
        features, labels, scenes.groups
    )
    fractions = (
        Measured(title, value, 0.015, scenes.fingerprint)
        for value in (within_variance, neighbour_error)
    )
    rows.append([title, *fractions])
format_table(
    ["Description", "Variance within classes", "Nearest is of another class"], rows
)

# %% [markdown]
# Even for the network, most of the variance has nothing to do with the class. A good description does not remove the
# variation. It moves it into directions that a classifier can ignore.
#
# ## Two classes, one picture
#
# A living room and a bedroom share lamps, curtains and upholstery, and open country runs into coast and mountain. This
# is *semantic ambiguity*. If it lies in the classes and not in a method, then the pairs that are close for one network
# should be those that another, trained in another way, gets wrong.

# %% tags=["hide-input"] caption="Every pair of Scene15's classes. The distances are ResNet-18's, and the mistakes are those of a linear classifier on DINOv2, a network that learned without labels." alt="A scatter plot. Most pairs of classes are never confused, and the few that are lie among the closest."
best_methods = ["dinov2-probe", "siglip-probe", "fv-cnn"]
recorded = {
    dataset: sl.recorded_results(best_methods, dataset)
    for dataset in ("scene15", "nyud2")
}
probe = recorded["scene15"]["dinov2-probe"]
if chapter.has_weights("resnet18") and scenes.classes == probe.classes:
    centroid_distances = variation.compute_centroid_distances(
        vectors["A pre-trained network"], labels
    )
    display(datasets.plot_class_ambiguity(centroid_distances, probe))

# %% [markdown]
# The same single pictures defeat unrelated methods, too. The table takes three of the best, on three different networks,
# and counts the test images that all three get wrong.

# %% tags=["hide-input"]
rows = []
for name, results in recorded.items():
    errors = np.stack([1 - result.correctness for result in results])
    error_rates = np.nanmean(errors, (1, 2))
    fractions = error_rates.min(), np.nanmean(errors.prod(0)), error_rates.prod()
    rows.append([name, *(f"{rate:.2%}" for rate in fractions)])
format_table(
    ["Dataset", "Lowest error", "All wrong", "If errors were independent"], rows
)

# %% [markdown]
# Those pictures are hard, ambiguous or wrongly labelled. The last two kinds put a ceiling on any method, and the
# labels cannot say which is which. [Open problems](open_problems.ipynb) returns to pictures that have two right answers,
# and to the third difficulty, time.
#
# ## A map of the methods
#
# Nearly every method *describes* parts of the picture, *aggregates* them into one vector, and *classifies* that. The
# survey sorts them by what they describe. Each leaf leads to its chapter.
#
# <div class="taxonomy">
#
# - Handcrafted features
#
#   - [The whole picture: GIST](gist.ipynb)
#
#   - [Counted patches: bags of words, Fisher vectors](bags_of_words.ipynb)
#
#   - [Coded patches: sparse coding](sparse_coding.ipynb)
#
# - Learned features
#
#   - The network
#
#     - [From scratch](building_blocks.ipynb)
#
#     - Without labels: [Boltzmann machines](boltzmann.ipynb), [autoencoders](autoencoders.ipynb)
#
#     - [Pre-trained or fine-tuned](pretrained.ipynb)
#
#   - What is read from it
#
#     - [One global vector](global_features.ipynb)
#
#     - [Patches, in no order](spatially_invariant.ipynb)
#
#     - [Objects and chosen regions](semantic.ipynb)
#
#     - [Several layers](multi_layer.ipynb)
#
#     - [Several scales or networks](multi_view.ipynb)
#
#   - Strategies
#
#     - [Encoding](encoding.ipynb)
#
#     - [Attention](attention.ipynb)
#
#     - [Context](context.ipynb)
#
#     - [Regularisation](regularisation.ipynb)
#
# - Colour and depth
#
#   - [Features of depth](depth.ipynb)
#
#   - [Fusing the two](rgbd_fusion.ipynb)
#
#   - [Relations between objects](relations.ipynb)
#
#   - [Indoor or outdoor](indoor_outdoor.ipynb)
#
# </div>
#
# ## Twenty years
#
# The field turned in 2012. Before that, people designed the description and learned the aggregation. After it, a network
# supplied the description, and the old ways to aggregate came back on top of it, one by one.

# %% tags=["hide-input"] caption="Milestones, mostly from the survey's Appendix A, at the years of their papers. The last came after it." alt="Three columns of dated milestones: handcrafted features from 2001 to 2013, networks from 2012 to 2023, and datasets from 2001 to 2018."
handcrafted = {
    2001: "GIST",
    2003: "Bags of visual words",
    2004: "SIFT",
    2005: "HOG",
}
handcrafted |= {2006: "Spatial pyramids", 2009: "Sparse coding of SIFT"}
handcrafted |= {2010: "Fisher vectors, VLAD, Object Bank", 2011: "CENTRIST"}
networks = {
    2012: "AlexNet",
    2014: "MOP-CNN",
    2015: "FV-CNN, semantic Fisher vectors",
}
networks |= {2016: "ResNet, GAP-CNN", 2018: "Dictionary layers", 2020: "FOSNet"}
benchmarks = {
    2001: "Eight scenes",
    2006: "Scene15",
    2009: "MIT67, ImageNet",
    2010: "SUN397",
}
benchmarks |= {
    2012: "NYUD2",
    2014: "Places205",
    2015: "SUN RGB-D",
    2018: "Places365",
}
diagrams.draw_timeline(
    {
        "Handcrafted": handcrafted | {2013: "Bags of parts"},
        "Networks": networks | {2023: "DINOv2, SigLIP"},
        "Datasets": benchmarks,
    }
)

# %% [markdown]
# Methods, networks and data all improved together, so a later paper's higher figure does not say which of them helped.
# The [next chapter](protocols.ipynb) sets up the protocol that separates them.
#
# ## Exercises
#
# 1. Append a thousand columns of noise to a description that classifies perfectly. What happens to the two measures of
#    variation, and what to a linear classifier?
#
#    <details><summary>Solution</summary>
#
#    The share within classes tends to 1, and neighbours become random. A linear classifier with enough training images
#    gives those columns no weight, and stays perfect. The measures describe the space, and set no limit on accuracy.
#
#    </details>
#
# 2. Merge Scene15's classes into indoor and outdoor. Does the share of variance within classes rise or fall? And the
#    accuracy?
#
#    <details><summary>Solution</summary>
#
#    Both rise. The differences between the merged classes now count as variation within, while the commonest mistakes,
#    between two rooms or two landscapes, no longer count. [Indoor or outdoor](indoor_outdoor.ipynb) has the accuracy.
#
#    </details>
