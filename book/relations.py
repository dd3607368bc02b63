# %% [markdown]
# # Object-scene relations
#
# A living room and a furniture store hold the same sofa. What differs is where it stands, and beside what. The three
# methods of this chapter detect objects, write their relations down as text, and classify the text. The most elaborate
# is RSBR, a model of RGB-D scenes based on object-scene relations, and the chapter builds it in full. Its text carries
# real information, but adds nothing to the networks' own features.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from dataclasses import replace

from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import depth, diagrams, photos, results
from scene_lib.checked import say
from scene_lib.evaluation.studies import (
    read_recorded_ablations,
    read_recorded_modalities,
)
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("nyud2", budget, per_class=8)

# %% [markdown]
# ## Objects from two modalities
#
# The papers train one detector on colour and one on depth. No detector for depth could be had, so
# **[DETR](semantic.ipynb) stands in for both**: it runs on the photograph, and on a [shaded picture](depth.ipynb) of
# the depth. Boxes of one class that overlap by half are one object, whose score is
# $1 - (1 - s_\text{rgb})(1 - s_\text{depth})$. Two doubtful detections that agree thus become a sure one. RSBR calls
# this *proposal fusion*. Depth also gives each object its distance.
#
# ## Relations between objects
#
# [Song et al., 2020](reference/bibliography.md "cite:song2020") describe every two objects by a triplet, such as
# *chair, in front of, table*. `coor` counts the triplets, and `soor` reads them as a sentence.

# %% tags=["hide-input"]
chapter.format_recipe("coor")

# %% tags=["hide-input"]
chapter.format_recipe("soor")

# %% [markdown]
# ## Relations to the scene
#
# [Guo and Liang, 2021](reference/bibliography.md "cite:guo2021") relate each object to the scene as a whole. A template
# turns each detection into a *caption*, which here gives its size, name, place in the picture and distance. Two
# networks then classify the scene.

# %% tags=["hide-input"] caption="RSBR. The upper network trains first, and then guides the lower one." alt="Two rows of boxes: the Semantic Network on object labels, and the Appearance Network on captions."
diagrams.draw_flowchart(
    {"Labels": "bed, chair, clock", "Embedding": "of each label"}
    | {"Attention": "the guide", "Semantic Network": "class probabilities"},
    {"Captions": "one for each object", "BiLSTM": "over all their words"}
    | {"Attention": "drawn to the guide"}
    | {"Appearance Network": "joined with global\nand local features"},
)

# %% [markdown]
# The Semantic Network sees labels alone, so it learns quickly which objects matter. Its attention $\alpha$ over the
# objects, and its probabilities $q$, then guide the Appearance Network's $\beta$ and $p$:
#
# $$
# L = -\log p(y) + \lambda_1 \, \mathrm{KL}(\alpha \,\Vert\, \beta) + \lambda_2 \, \mathrm{KL}(q \,\Vert\, p).
# $$
#
# The source names the two terms, *attention constraint* and *loss adjustment*, and gives no equation. Nor does it give
# the template. One that named the scene, as in "a bed in a bedroom", would hand the answer to the classifier, so ours
# is made from the detections alone. The notes under the recipe list all that had to be decided.

# %% tags=["hide-input"]
chapter.format_recipe("rsbr")

# %% caption="Both networks' attention, on a scene that they have not seen. From the Middlebury stereo set of Scharstein et al." alt="A workshop with numbered boxes, above a pair of bars for each object's caption."
if chapter.has_weights("detr"):
    model = sl.create_method("rsbr", joined=False).fit(scenes)
    display(depth.plot_guided_attention(photos.load_workshop_scene(), model))

# %% [markdown]
# ## A live comparison
#
# The detector is slow, so this uses eight images a class, and its intervals are wide. The vectors' lengths are left
# out: that of `coor` changes with every detection near the threshold, and so from one processor to the next. It
# uses two seeds: on so few images, the third gives `coor` three values of C with equal held-out loss, and rounding
# would choose between them.

# %%
if chapter.has_weights("resnet18", "detr"):
    comparison = sl.compare(["rgbd-concat", "coor", "rsbr"], scenes, splits=2)
    display(sl.Comparison(replace(result, dimension=None) for result in comparison))

# %% [markdown]
# ## The recorded results
#
# The published figures are for RGB, depth and both, from RSBR's Table 2, on the official data and with detectors that
# were trained on its objects.

# %% tags=["hide-input"]
modality_results = read_recorded_modalities("nyud2")
runs = {
    name: modality_results[name] for name in ("rgbd-concat", "coor", "soor", "rsbr")
}
published = {"soor": "64.2%, 62.3%, 67.4%", "rsbr": "66.7%, 64.9%, 69.9%"}
chapter.tabulate_modalities(runs, published)

# %% [markdown]
# A method's control sees every network that the method uses. Here that is `joined-rgbd`: `rgbd-concat` on those
# networks, DETR among them.

# %% tags=["hide-input"]
nyud2 = sl.recorded_results(runs, "nyud2")
nyud2

# %% [markdown]
# ### Does the guidance help?
#
# The first four rows use the captions alone, where the guidance has the most room to show. *Both* is the two terms of
# the loss together. The last two rows add the networks' global and local features to the text.

# %% tags=["hide-input"] caption="What each part of RSBR adds, with paired 95% intervals." alt="A dot plot with intervals for seven parts on NYUD2."
ablations = read_recorded_ablations("guidance", "nyud2")
results.plot_paired_gains(ablations)

# %% tags=["hide-input"]
caption_result = ablations["both"][0]
say(
    chapter.summarise_ablations(ablations),
    f"- The captions alone reach {caption_result.headline}.\n",
    f"- {chapter.describe_comparison(nyud2['rsbr'], nyud2['soor'])}.",
)

# %% [markdown]
# ## What this shows
#
# The text alone is far above chance and far below a plain probe, and joining it to the probe's features gains nothing.
# The guidance does not help either. Fusing the detections does harm, and the stand-in is the likely cause: DETR has
# never seen a depth picture, so `coor` on depth is close to chance, and the boxes that it adds can mislead. DETR also
# knows only COCO's 80 objects, which leave out desks, cabinets and shelves.
#
# So this tests the methods with a detector that anyone can download. It does not refute the published figures, whose
# detectors were trained for these rooms in both modalities.
#
# ## Exercises
#
# 1. Suppose that the template ended in the scene's class, for training images only. What would happen?
#
#    <details><summary>Solution</summary>
#
#    The network would learn to read that word and nothing else, and would fail on test images, which lack it. With the
#    word in the test captions too, it would score nearly 100% and mean nothing.
#
#    </details>
#
# 2. How many different triplets can `coor` form, and how many does it keep?
#
#    <details><summary>Solution</summary>
#
#    With 80 kinds of object and seven relations, 44,800, and 80 more for single objects. It keeps those seen twice in
#    training: see the "Dim." column. Most of them are rare, which is a reason to embed the words instead, as `soor`
#    does.
#
#    </details>
