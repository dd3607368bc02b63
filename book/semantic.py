# %% [markdown]
# # Semantic features
#
# A bed makes a bedroom, and a stove a kitchen. So why describe every patch, when a few objects carry the answer? The
# methods of this chapter first choose regions, and then describe those alone. The chapter shows that objects do tell
# indoor scenes apart, and that choosing regions is still hard to turn into accuracy: no choice of them beats one box
# around the whole picture.
#
# Without bfloat16 in the processor, the DETR cells need over 2 GB of memory, which is too much for Binder.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import diagrams, photos, regions, results
from scene_lib.checked import say
from scene_lib.evaluation.studies import (
    REGION_COUNTS,
    SOURCES,
    read_recorded_ablations,
)
from scene_lib.regions.boxes import Grid
from scene_lib.regions.detections import Detections
from scene_lib.regions.peaks import Peaks
from scene_lib.regions.proposals import SelectiveSearch
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=20)

# %% tags=["hide-input"] caption="The common plan. The methods differ in the first two steps." alt="Four boxes in a row: find regions, keep the telling ones, pool, classify."
diagrams.draw_flowchart(
    {"Find regions": "grid, proposals,\npeaks or detections"}
    | {"Select": "keep what tells\nthe classes apart"}
    | {"Pool": "one vector, however\nmany are left", "Classify": "linear SVM"}
)

# %% [markdown]
# ## Four ways to find regions
#
# A **grid** ignores the picture. **Selective search**
# ([Uijlings et al., 2013](reference/bibliography.md "cite:uijlings2013")) merges segments of like colour and texture,
# and knows nothing of classes. Its boxes are called *proposals*. **Peaks** of a
# [class activation map](global_features.ipynb) mark what a scene classifier already uses. A **detector**, here DETR
# ([Carion et al., 2020](https://arxiv.org/abs/2005.12872 "cite:carion2020")), names what it finds, but knows only the
# 80 kinds of object in COCO, the dataset that it was trained on.

# %% caption="One photograph under each source. From the Middlebury stereo set of Scharstein et al." alt="A motorcycle in a workshop four times, with boxes from a grid, selective search, activation peaks and a detector."
if chapter.has_weights("resnet18", "detr"):
    sources = {"Grid": Grid((0.25,), 3), "Selective search": SelectiveSearch(16)}
    sources |= {"Peaks": Peaks(threshold=0.3), "DETR": Detections(count=12)}
    for source in sources.values():
        source.fit(scenes, scenes.labels)
    display(regions.plot_regions(photos.load_workshop(), sources))

# %% [markdown]
# A region's feature is the mean of the network's map under its box, so one pass of the network serves all the boxes.
# This is *region-of-interest pooling*.
#
# ## Which objects tell scenes apart?
#
# Count how often each object $o$ is detected in each class $c$. An object is useful if it is common in some classes and
# rare in the others. Sort the classes by $p(c \mid o)$. The object's *discriminative power* is the largest drop from
# one class to the next ([Cheng et al., 2018](https://doi.org/10.1016/j.patcog.2017.09.025 "cite:cheng2018")).

# %% caption="The objects that DETR finds most often, in eight images of each class." alt="A heat map of scene classes against detected objects. Each indoor class has a few dark cells, and the natural scenes have almost none."
if chapter.has_weights("detr"):
    subset = sl.load_dataset(scenes.about.name, "quick", per_class=8)
    display(regions.plot_object_frequencies(subset, Detections()))

# %% [markdown]
# Rooms have signatures. Landscapes have none, since COCO has no tree, mountain or sea: a method that relies on a
# detector needs a second feature for them. `sdo` therefore takes its objects from ImageNet's thousand classes, drops
# the patches that show no discriminative one, and joins the global feature.

# %% tags=["hide-input"]
chapter.format_recipe("sdo")

# %% [markdown]
# ## The methods
#
# ### Ask a bank of classifiers
#
# [Li et al., 2010](reference/bibliography.md "cite:li2010") describe a scene by how strongly each of many object
# classifiers fires, and roughly where.

# %% tags=["hide-input"]
chapter.format_recipe("object-bank")

# %% [markdown]
# ### Discover the parts
#
# Nobody has labelled a row of shelves or the corner of a bed.
# [Juneja et al., 2013](reference/bibliography.md "cite:juneja2013") grow a detector from one patch $\bar x$. Linear
# discriminant analysis gives it the weights $w = \Sigma^{-1}(\bar x - \mu)$, where $\mu$ and $\Sigma$ are the mean and
# covariance of all patches, so it needs no negative examples. A detector is kept if the images on which it fires most
# belong to few classes.

# %% tags=["hide-input"]
chapter.format_recipe("bag-of-parts")

# %% [markdown]
# [Wu et al., 2015](https://arxiv.org/abs/1510.01440 "cite:wu2015") throw out each class's unusual proposals, and
# cluster the rest. The clusters, or *meta objects*, stand for objects that nobody named, and a classifier scores each
# region against them.

# %% tags=["hide-input"]
chapter.format_recipe("metaobject-cnn")

# %% [markdown]
# [Liu et al., 2014](reference/bibliography.md "cite:liu2014urdl") code the proposals on a
# [dictionary](sparse_coding.ipynb). A learned matrix $A$ must turn each code $z$ into its image's one-hot label $q$, at
# the cost $\lVert q - zA \rVert^2$. This *label consistency* makes the regions of one class use the same atoms.

# %% tags=["hide-input"]
chapter.format_recipe("urdl")

# %% [markdown]
# [Xie et al., 2017](https://arxiv.org/abs/1601.07977 "cite:xie2017hybrid") join such codes of regions with a Fisher
# vector of the map and with the global feature.

# %% tags=["hide-input"]
chapter.format_recipe("hybrid-cnn")

# %% [markdown]
# ### Let the classifier choose
#
# [Zhao and Larson, 2018](reference/bibliography.md "cite:zhao2018") need no proposals: they cut a patch at each high
# peak, so a cluttered picture gets many and a plain one few.

# %% tags=["hide-input"]
chapter.format_recipe("adi-red")

# %% [markdown]
# WELDON ([Durand et al., 2016](reference/bibliography.md "cite:durand2016")) scores every cell for every class, and
# counts evidence against a class as well as for it. With the scores sorted, $s_{(1)} \ge \dots \ge s_{(n)}$, it
# averages the $k$ highest and the $k$ lowest:
#
# $$
# S = \frac{1}{2k} \sum_{i=1}^{k} \left( s_{(i)} + s_{(n + 1 - i)} \right).
# $$

# %% tags=["hide-input"]
chapter.format_recipe("weldon")

# %% caption="The cells that WELDON counts, for its two likeliest classes. Photograph by danielbuechele, CC BY 2.0." alt="A pagoda twice, with the highest-scoring cells in blue and the lowest in orange."
if chapter.has_weights("resnet18"):
    model = sl.create_method("weldon").fit(scenes)
    display(regions.plot_class_evidence(photos.load_pagoda(), model))

# %% [markdown]
# ## A live comparison

# %%
if chapter.has_weights("resnet18"):
    display(sl.compare(["imagenet-cnn", "weldon", "metaobject-cnn"], scenes))

# %% [markdown]
# ## The recorded results
#
# The seconds include finding the regions. `adi-red` and `sdo` use SigLIP in place of a Places network, so their control
# is `joined-probe`, which sees SigLIP too.

# %% tags=["hide-input"] caption="Each method's lead over a linear probe on the same networks, with paired 95% intervals." alt="Dot plots with intervals for eight methods, on Scene15 and on NYUD2."
names = ["imagenet-cnn", "object-bank", "bag-of-parts", "metaobject-cnn", "urdl"]
names += ["hybrid-cnn", "weldon", "adi-red", "sdo"]
datasets = "scene15", "nyud2"
scene15, nyud2 = (sl.recorded_results(names, dataset) for dataset in datasets)
results.plot_gains_over_controls(scene15, nyud2)

# %% tags=["hide-input"]
say(f"- {chapter.summarise_gains(scene15)}.\n- {chapter.summarise_gains(nyud2)}.")

# %% tags=["hide-input"]
scene15

# %% tags=["hide-input"]
nyud2

# %% [markdown]
# ### What each part adds
#
# Most of these methods enlarge the image, so the first row shows what that gives the control by itself. The second
# compares WELDON with the mean of all its cells, and the third with its highest cells alone.

# %% tags=["hide-input"] caption="The same method with a part and without it, with paired 95% intervals." alt="Dot plots with intervals for five parts, on Scene15 and on NYUD2."
ablations = [read_recorded_ablations("semantic", dataset) for dataset in datasets]
results.plot_paired_gains(*ablations)

# %% tags=["hide-input"]
chapter.summarise_ablations(*ablations)

# %% [markdown]
# ### How many regions, and from where?
#
# Here only the regions change: their features are max-pooled and classified. The number is a limit. An image has few
# peaks, so that curve levels off. Proposals come largest first, so theirs starts at the whole picture. The detections
# are DETR's surest, however unsure.

# %% tags=["hide-input"] caption="Scene15, with 95% intervals." alt="Accuracy against the number of regions. Grid, peaks and detections rise, and proposals fall from the highest point."
studies = [sl.recorded_study("regions", dataset) for dataset in datasets]
series = [
    {
        source: [
            study.where(source=source, count=count)[0] for count in REGION_COUNTS
        ]
        for source in SOURCES
    }
    for study in studies
]
results.plot_accuracy_curves(series[0], REGION_COUNTS, "Most regions in an image")

# %% tags=["hide-input"] caption="NYUD2, with 95% intervals." alt="The same four curves, with wide bands."
results.plot_accuracy_curves(series[1], REGION_COUNTS, "Most regions in an image")

# %% tags=["hide-input"]
say(
    *(
        f"- On `{runs[-1].dataset}`, up to {REGION_COUNTS[-1]} {source} differ from "
        f"the grid by {runs[-1].format_gain(curves['grid'][-1])} points, "
        f"and take {runs[-1].cost} s against {curves['grid'][-1].cost} s.\n"
        for curves in series
        for source, runs in curves.items()
        if source != "grid"
    )
)

# %% [markdown]
# ## What this shows
#
# Selective search's largest box is the whole picture, and no set of regions from any source scores higher. The methods
# that lead `imagenet-cnn` also enlarge the image, and that alone gives about as much. Of those on ResNet-18 alone, only
# `hybrid-cnn`, which adds other layers, scores above the enlarged probe on Scene15. Detections do worst, at three to
# five times the cost: they leave out the walls, floor and sky.
#
# Two ideas do show. WELDON needs its lowest regions, though even with them it trails the plain mean. And objects do
# separate rooms, as the heat map of detected objects shows. But a network's global feature has already seen those
# objects. Here all regions share one map, so these runs do not test passing each region through the network by itself.
#
# ## Exercises
#
# 1. An object is detected in every bedroom and every living room, and nowhere else. What is its discriminative power
#    among 15 classes?
#
#    <details><summary>Solution</summary>
#
#    Its posteriors are one half for two classes and zero for the rest, so the largest step is one half. It rules out
#    thirteen classes, and says nothing about the hard pair.
#
#    </details>
#
# 2. With which $k$ is WELDON the same as global average pooling?
#
#    <details><summary>Solution</summary>
#
#    With $k = n/2$, or $k = n$: every cell then counts equally. Try `sl.create_method("weldon", top=1, bottom=1)` for
#    the other extreme.
#
#    </details>
#
# 3. What happens to an image in which the detector finds nothing?
#
#    <details><summary>Solution</summary>
#
#    Every region is padding, and pooling gives zeros. Count such images with
#    `(~Detections().transform(scenes).mask.any(1)).sum()`.
#
#    </details>
