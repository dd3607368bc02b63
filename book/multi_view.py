# %% [markdown]
# # Multi-view features
#
# One network at one scale gives one view of a scene. Many of the survey's best figures come from methods that combine
# several: an object network with a scene network, or a coarse picture with a fine one. Is the gain owed to the clever
# combination, or just to the second view? This chapter shows that another scale helps, and that a second network
# deserves the credit itself: simply joining the two networks' features is hard to beat.
#
# The SigLIP cell downloads 0.8 GB and needs more memory than Binder's 2 GB. Colab has enough.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import diagrams, networks, photos, results
from scene_lib.checked import say
from scene_lib.evaluation.studies import PATCH_SIZES
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=12)

# %% [markdown]
# ## The idea
#
# The papers pair an ImageNet network with one that was trained on the scenes of [Places](pretrained.ipynb). Those
# weights could not be had, so **SigLIP stands in for the scene network**; `scene_backbone="places365-resnet18"`
# restores one. SigLIP alone is far stronger than ResNet-18, so a method that uses several networks has its own control,
# `joined-probe`: a linear classifier on all their global features, side by side.

# %% tags=["hide-input"] caption="Five of the ways to combine views." alt="Five rows of boxes, one for each method, from its views through their combination to a classifier."
diagrams.draw_flowchart(
    {"multi-cnn-pyramid": "two networks, on the\nimage and its quadrants"}
    | {"Linear SVM": "one for each network", "Product": "of the probabilities"},
    {"scale-specific": "scene network, coarse;\nobject network, fine"}
    | {"Maximum": "over each scale's patches", "Softmax": "on the joined scales"},
    {"mr-cnn": "two resolutions", "Softmax": "one for each, guided\nby soft labels"}
    | {"Average": "of the probabilities"},
    {
        "fosnet": "object and scene\nstreams",
        "Gate": "objects scale the\nscene's channels",
    }
    | {"Softmax": "neighbouring cells\nmust agree"},
    {
        "alternating-specialists": "one map",
        "Tree": "routes an image\nto a specialist",
    }
    | {"Softmax": "of that specialist"},
)

# %% [markdown]
# ### Match the scale to the network
#
# An object fills most of an ImageNet picture, and a small part of a scene. Enlarge the scene, and a patch of the
# network's input size holds about one object again.

# %% tags=["hide-input"] caption="The central patch of 224 pixels, with the image at four sizes. Photograph by danielbuechele, CC BY 2.0." alt="A pagoda with a shrinking square drawn on it, and below it the ever closer views inside that square."
networks.plot_patch_scales(photos.load_pagoda(), PATCH_SIZES)

# %% [markdown]
# [Herranz et al., 2016](https://arxiv.org/abs/1801.06867 "cite:herranz2016") therefore give the whole image to the
# scene network and the patches $P_i$ of an enlarged one to the object network. Each scale keeps every channel's
# largest response, $x_k = \max_i f_k(P_i)$, which says whether a thing is present anywhere.

# %% tags=["hide-input"]
chapter.format_recipe("scale-specific")

# %% [markdown]
# [Koskela and Laaksonen, 2014](reference/bibliography.md "cite:koskela2014") show every network both scales, and fuse
# the networks' answers.

# %% tags=["hide-input"]
chapter.format_recipe("multi-cnn-pyramid")

# %% [markdown]
# ### Join the whole with its parts
#
# [Nascimento et al., 2017](https://arxiv.org/abs/1708.07555 "cite:nascimento2017") keep the scene network's global
# feature. They also give the patches [sparse codes](sparse_coding.ipynb), on one dictionary of scene parts and one of
# objects, and add each atom's strongest use.

# %% tags=["hide-input"]
chapter.format_recipe("sparse-multi-view")

# %% [markdown]
# [Guo et al., 2017](https://arxiv.org/abs/1601.07576 "cite:guo2017lsdhm") take their parts from a middle layer, which
# they encode by a [Fisher vector](bags_of_words.ipynb). An auxiliary hinge loss ties that layer straight to the labels,
# so that it keeps the detail which tells scenes apart.

# %% tags=["hide-input"]
chapter.format_recipe("ls-dhm")

# %% [markdown]
# ### Train a network for each resolution
#
# [Wang et al., 2017](https://arxiv.org/abs/1610.01119 "cite:wang2017") average a coarse and a fine network. Scene
# labels are ambiguous, so each network also learns from *soft labels*: the probabilities $q$ that a pre-trained
# *knowledge network* gives to its own classes. A second output $\hat q$ has to predict them:
#
# $$
# L = -\log p(y) + \lambda \, \mathrm{KL}(q \,\Vert\, \hat q).
# $$

# %% tags=["hide-input"]
chapter.format_recipe("mr-cnn")

# %% [markdown]
# ### Let one stream gate the other
#
# In [Seong et al., 2020](https://arxiv.org/abs/1907.07570 "cite:seong2020") the objects decide which of the scene
# stream's channels count. And since a scene's class holds all over the picture, a *coherence* loss makes the class
# scores $o$ of neighbouring cells agree:
#
# $$
# y = \sigma(W x_\text{object} + b) \odot x_\text{scene}, \qquad
# L_\text{coherence} = \mathop{\mathrm{mean}}_{i \sim j} \, (o_i - o_j)^2 .
# $$

# %% tags=["hide-input"]
chapter.format_recipe("fosnet")

# %% [markdown]
# ### Send each image to a specialist
#
# [Kim and Frahm, 2018](https://doi.org/10.1007/978-3-030-01252-6_28 "cite:kim2018") split the images, not the
# features. A classifier's images are clustered in two, and a specialist learns each cluster. Images that look alike
# in content may differ in layout, and the reverse, so the levels pool with and without order in turn.

# %% tags=["hide-input"]
chapter.format_recipe("alternating-specialists")

# %% [markdown]
# ## A live comparison

# %%
if chapter.has_weights("resnet18"):
    methods = ["imagenet-cnn", "mr-cnn", "alternating-specialists"]
    display(sl.compare(methods, scenes, splits=1))

# %%
if chapter.has_weights("resnet18", "siglip"):
    methods = ["joined-probe", "scale-specific", "fosnet"]
    display(sl.compare(methods, scenes, splits=1))

# %% [markdown]
# ## The recorded results

# %% tags=["hide-input"] caption="Each method's lead over a linear probe on the same networks, with paired 95% intervals." alt="Dot plots with intervals for seven methods, on Scene15 and on NYUD2."
names = ["imagenet-cnn", "siglip-probe", "multi-cnn-pyramid", "scale-specific"]
names += ["sparse-multi-view", "ls-dhm", "mr-cnn", "fosnet"]
names += ["alternating-specialists"]
scene15, nyud2 = (
    sl.recorded_results(names, dataset) for dataset in ("scene15", "nyud2")
)
results.plot_gains_over_controls(scene15, nyud2)

# %% tags=["hide-input"]
say(f"- {chapter.summarise_gains(scene15)}.\n- {chapter.summarise_gains(nyud2)}.")

# %% tags=["hide-input"]
scene15

# %% tags=["hide-input"]
nyud2

# %% [markdown]
# The choice of control decides the story. Here is one method against three:

# %% tags=["hide-input"]
method = nyud2["fosnet"]
controls = [nyud2["imagenet-cnn"], nyud2.control_of(method), nyud2["siglip-probe"]]
say(
    *(
        f"- {chapter.describe_comparison(method, control)}.\n"
        for control in controls
    )
)

# %% [markdown]
# ### Accuracy by patch scale
#
# The object network alone, max-pooled over the patches of one scale. Running it on every patch is the paper's way.
# Running it once on the enlarged image, and averaging the cells under each patch, is the recipe's.

# %% tags=["hide-input"] caption="ResNet-18 on the quick subset of Scene15, with 95% intervals. The photographs are about 256 pixels wide." alt="Two curves of accuracy against the size of the image that the patches are cut from."
study = sl.recorded_study("scales", "scene15")
crop_results, map_results = (
    study.where(crops=use_crops) for use_crops in (True, False)
)
series = {
    "Each patch run by itself": crop_results,
    "Patches of one map": map_results,
}
results.plot_accuracy_curves(
    series, PATCH_SIZES, "Size of the image, for patches of 224 pixels"
)

# %% tags=["hide-input"]
say(
    *(
        f"- At {size} pixels, one map is at {map_result.format_gain(crop_result)} points against crops, "
        f"and takes {map_result.cost} s against {crop_result.cost} s.\n"
        for size, map_result, crop_result in zip(
            PATCH_SIZES, map_results, crop_results, strict=True
        )
        if size > 224
    )
)

# %% [markdown]
# ## What this shows
#
# On Scene15, the three methods that beat their controls all add a second scale or a lower layer. Of those that include
# SigLIP, only `sparse-multi-view` is ahead of `joined-probe`, on NYUD2, and there it scores about what SigLIP does
# alone.
#
# Against `imagenet-cnn`, any method that includes SigLIP looks like a breakthrough, and the credit is SigLIP's. A fair
# control has to see everything that the method sees.
#
# The stand-in limits the conclusions. A Places network and an ImageNet network are near equals with different
# strengths, which is the best case for fusion. SigLIP leaves ResNet-18 little to add. And Scene15's photographs are
# small, so enlarging them adds no detail: it only changes the size at which the network meets each object.
#
# ## Exercises
#
# 1. Why is the maximum over patches a better summary for objects than the mean?
#
#    <details><summary>Solution</summary>
#
#    Say that one patch in 25 holds the bed. The mean divides its response by 25 and adds the noise of the rest; the
#    maximum keeps it. For a texture that fills the picture, the mean is the steadier of the two.
#
#    </details>
#
# 2. Does the coherence loss help?
#
#    <details><summary>Solution</summary>
#
#    Evaluate `sl.create_method("fosnet", coherence=0)` and compare with `versus`. To see its effect, fit both and draw
#    `sl.class_activation_maps`: the loss flattens the maps.
#
#    </details>
#
# 3. Any method can be given a second view. Does GIST add anything to ResNet-18?
#
#    <details><summary>Solution</summary>
#
#    Evaluate `sl.create_method("gist", with_global=True)`. Its control is `imagenet-cnn`, not `gist`.
#
#    </details>
