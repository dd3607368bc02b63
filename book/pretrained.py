# %% [markdown]
# # Pre-trained and fine-tuned networks
#
# A scene dataset has a hundred training images a class, far too few to train a deep network. How far does a network
# go that was trained on something else? And is effort better spent on pooling its features cleverly, on training it
# further, or on a better network? This chapter shows that a frozen network with a linear classifier beats GIST by a
# wide margin, and that the choice of network matters more than the other two.
#
# The SigLIP cells download 0.8 GB and need more memory than Binder's 2 GB. Colab has enough.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import diagrams, networks, photos, results
from scene_lib.checked import say
from scene_lib.evaluation.studies import TRAINING_SIZES
from scene_lib.features.backbone import ConvCells
from scene_lib.networks.fine_tuning import Augment
from scene_lib.report import chapter

DINOV2 = "vit_small_patch14_dinov2"
scenes = chapter.dataset_or_rooms("scene15", budget, per_class=12)

# %% [markdown]
# ## The idea
#
# A network turns an image into a *map*: a grid of cells $x_1, \dots, x_N$, each a vector that describes one region. A
# network trained to name the objects of ImageNet
# ([Krizhevsky et al., 2012](reference/bibliography.md "cite:krizhevsky2012")) has cells that respond to things and
# materials, and those serve many other tasks unchanged
# ([Razavian et al., 2014](https://doi.org/10.1109/CVPRW.2014.131 "cite:razavian2014")). The first three methods differ
# in the network, and in how they turn its map into one vector.

# %% tags=["hide-input"] caption="Describe, aggregate, classify. Nothing in the networks is trained here." alt="Three rows of boxes, one for each method, from the network through its pooling to a linear classifier."
diagrams.draw_flowchart(
    {
        "imagenet-cnn": "ResNet-18,\none scale",
        "Average": "of 49 cells:\n512 numbers",
        "Softmax": "logistic\nregression",
    },
    {
        "fv-cnn": "ResNet-18,\nthree scales",
        "Fisher vector": "of 345 cells:\n16,384 numbers",
        "Linear SVM": "one against\nthe rest",
    },
    {
        "dinov2-probe": "DINOv2-S,\none scale",
        "Join": "class token and mean\nof 256 cells: 768 numbers",
        "Softmax": "logistic\nregression",
    },
)

# %% [markdown]
# To see a map, project its cells on their three main components and show those as colours. Cells of one colour
# look alike to the network.

# %% caption="The last map of each network. Colours are comparable within a panel only. Photograph by danielbuechele, CC BY 2.0." alt="A photograph of a pagoda beside three coarse colour grids, in which building, sky and trees take different colours."
if chapter.has_weights("resnet18", DINOV2):
    maps = {
        "ResNet-18 at 224": ConvCells("resnet18", sizes=(224,)),
        "ResNet-18 at 448": ConvCells("resnet18", sizes=(448,)),
        "DINOv2-S at 224": ConvCells(DINOV2, sizes=(224,)),
    }
    display(networks.plot_feature_maps(photos.load_pagoda(), maps))

# %% [markdown]
# ### Average the cells
#
# The simplest vector is the one that the network's own classifier reads. In a ResNet
# ([He et al., 2016](https://arxiv.org/abs/1512.03385 "cite:he2016"), here with the weights of
# [Wightman et al., 2021](https://arxiv.org/abs/2110.00476 "cite:wightman2021")) it is the mean cell,
# $\bar x = \frac{1}{N} \sum_i x_i$. This method is the control for those that build on the same network.

# %% tags=["hide-input"]
chapter.format_recipe("imagenet-cnn")

# %% [markdown]
# ### Describe their distribution
#
# An average cannot tell half water and half sand from something in between everywhere.
# [Cimpoi et al., 2015](reference/bibliography.md "cite:cimpoi2015") treat the cells as samples of a texture. They
# encode them by the [Fisher vector](bags_of_words.ipynb), with cells in the place of SIFT descriptors. A mixture of
# Gaussians is fitted to the cells of all training images, and an image's vector says how its own cells would pull each
# Gaussian's mean and width.
#
# The vector's sums ignore where a cell lies and how many there are, so maps of several sizes can go into one vector.
# That matters: an object that is small in a scene looks, in an enlarged image, more like the objects that the network
# learned from.

# %% tags=["hide-input"]
chapter.format_recipe("fv-cnn")

# %% [markdown]
# ### Use a better network
#
# DINOv2 ([Oquab et al., 2023](https://arxiv.org/abs/2304.07193 "cite:oquab2023")) came after the survey. It is a
# transformer trained without labels, on far more images, to give different views of an image the same features.
# Beside its cells it has a *class token* that summarises the image, and its authors' linear probe joins the two.

# %% tags=["hide-input"]
chapter.format_recipe("dinov2-probe")

# %% [markdown]
# SigLIP ([Zhai et al., 2023](https://arxiv.org/abs/2303.15343 "cite:zhai2023")) learned from captions. One tower embeds
# the image as a unit vector $u$, another embeds a text as $v$, and both were trained so that
# $\sigma(t\, u \cdot v + b)$ says whether the two belong together. Captions name places as well as things, so $u$ suits
# scenes. It also allows a *zero-shot* classifier, with no training images: put each class's name in a sentence, and
# take
#
# $$
# \hat c = \arg\max_c \; u \cdot v_c .
# $$

# %% tags=["hide-input"]
say(
    chapter.format_recipe("siglip-probe"),
    "\n",
    chapter.format_recipe("siglip-zero-shot"),
)

# %% [markdown]
# ### Use a network that was trained on scenes
#
# The survey's own answer is a *scene-centric* network, trained on Places205
# ([Zhou et al., 2014](reference/bibliography.md "cite:zhou2014")) or Places365
# ([Zhou et al., 2018](https://doi.org/10.1109/TPAMI.2017.2723009 "cite:zhou2018")). `places205-cnn` and
# `places365-cnn` are `imagenet-cnn` on those weights. **Neither is recorded**, because the weights could not be had
# where the book was made. [With the files](reference/weights.md#places-networks), they run like any other method.

# %% tags=["hide-input"]
chapter.format_recipe("places365-cnn")

# %% [markdown]
# ### Train the network further
#
# Fine-tuning lets the backbone's weights follow the gradient too. That is eleven million weights against 1,500
# images, so it needs restraint. Low layers transfer better than high ones
# ([Yosinski et al., 2014](https://arxiv.org/abs/1411.1792 "cite:yosinski2014")), so a stage $d$ steps below the top
# learns at the rate $\eta\, \gamma^d$, with $\gamma < 1$. The new classifier is trained first, so that its early
# errors do not disturb the features. Given 300 training images or more, a tenth is held out to say when to stop. And
# the network never sees the same picture twice:

# %% tags=["hide-input"] caption="Random crops, flips, rotations and changes of colour. Photograph by danielbuechele, CC BY 2.0." alt="A photograph of a pagoda beside four slightly different views of it, some mirrored."
networks.plot_augmented_views(photos.load_pagoda(), Augment())

# %% tags=["hide-input"]
chapter.format_recipe("fine-tuned-cnn")

# %% [markdown]
# ## A live comparison
#
# The networks are the slow part, so the quick budget takes 12 images a class and one split here, and `fv-cnn` drops
# its largest size. Frozen features are cached: run a cell again and only the training is repeated.

# %%
if chapter.has_weights("resnet18", DINOV2):
    fisher_model = sl.create_method("fv-cnn", sizes=(224, 320))
    methods = [
        "gist",
        "imagenet-cnn",
        "fine-tuned-cnn",
        fisher_model,
        "dinov2-probe",
    ]
    display(sl.compare(methods, scenes, splits=1))

# %%
if chapter.has_weights("siglip"):
    display(sl.compare(["siglip-probe", "siglip-zero-shot"], scenes, splits=1))

# %% [markdown]
# With so few images, only large differences show. The recorded runs use the full protocols.
#
# ## The recorded results
#
# The learning rate of `fine-tuned-cnn` was chosen on one fold of the first split's training images. Scene15's other two
# splits test on some of those images, so its score there may be a little high.

# %% tags=["hide-input"]
names = ["imagenet-cnn", "fine-tuned-cnn", "fv-cnn", "dinov2-probe"]
names += ["siglip-probe", "siglip-zero-shot"]
scene15, nyud2 = (
    sl.recorded_results(names, dataset) for dataset in ("scene15", "nyud2")
)
scene15

# %% tags=["hide-input"]
nyud2

# %% tags=["hide-input"]
pairs = [
    ("fv-cnn", "imagenet-cnn"),
    ("fine-tuned-cnn", "imagenet-cnn"),
    ("dinov2-probe", "fv-cnn"),
    ("siglip-probe", "dinov2-probe"),
    ("siglip-zero-shot", "imagenet-cnn"),
]
say(
    *(
        f"- {chapter.describe_comparison(comparison[first], comparison[second])}.\n"
        for first, second in pairs
        for comparison in (scene15, nyud2)
    )
)

# %% caption="The errors of SigLIP when it is given the classes' names and no image of them." alt="A confusion matrix of the fifteen classes of Scene15, with a few large entries off its diagonal."
results.plot_confusion_matrix(scene15["siglip-zero-shot"])

# %% [markdown]
# Zero-shot errors gather in a few cells. A name such as "open country" or "inside city" does not say where this
# dataset draws its borders, and a few labelled images do.
#
# ### Which backbone?
#
# The same probe on six networks, VGG-16
# ([Simonyan and Zisserman, 2015](https://arxiv.org/abs/1409.1556 "cite:simonyan2015")) and MobileNetV3
# ([Howard et al., 2019](https://arxiv.org/abs/1905.02244 "cite:howard2019")) among them. Four learned from
# ImageNet's labels, and two from the web.

# %% tags=["hide-input"] caption="Accuracy, with 95% intervals, against cost. The cost covers reading the files, the network and the classifier." alt="Scatter plots for Scene15 and NYUD2. The two transformers lie highest, and VGG-16 is slow without being accurate."
backbone_studies = [
    sl.recorded_study("backbones", dataset) for dataset in ("scene15", "nyud2")
]
results.plot_backbone_costs(*backbone_studies)

# %% tags=["hide-input"]
sl.recorded_study("backbones")

# %% [markdown]
# ### When does fine-tuning pay?
#
# The survey warns that fine-tuning on little data can hurt. The last point below is the full protocol. The others
# test on 30 images a class.

# %% tags=["hide-input"] caption="ResNet-18 on Scene15, frozen and fine-tuned, with 95% intervals." alt="Two curves of accuracy that rise with the number of training images a class."
size_study = sl.recorded_study("training-size", "scene15")
frozen_results, fine_tuned_results = (
    [*size_study.where(name), scene15[name]]
    for name in ("imagenet-cnn", "fine-tuned-cnn")
)
training_sizes = [*TRAINING_SIZES, 100]
results.plot_accuracy_curves(
    {"Frozen": frozen_results, "Fine-tuned": fine_tuned_results},
    training_sizes,
    "Training images a class",
)

# %% tags=["hide-input"]
say(
    *(
        f"- With {count} images a class, {chapter.describe_comparison(*pair)}.\n"
        for count, *pair in zip(
            training_sizes, fine_tuned_results, frozen_results, strict=True
        )
    )
)

# %% [markdown]
# ## What this shows
#
# The published figure for `imagenet-cnn` used AlexNet. The same recipe on ResNet-18 is several points higher with
# no new idea at all, which is why a method must be compared with a control on its own backbone, and not with an
# older paper's number.
#
# The Fisher vector gains on Scene15, and fine-tuning shows no clear gain at any number of images. DINOv2 and SigLIP
# gain more than either, with only a probe. They differ from the other networks in architecture as well as in what they
# learned from, and these runs cannot separate the two.
#
# Three cautions apply. `fv-cnn` changes the scales and the encoding at once, so its lead over the control belongs to
# both. `fine-tuned-cnn` trains for four epochs, and gives up a tenth of its images to decide when to stop. And DINOv2
# and SigLIP learned from images gathered on the web, which may include these benchmarks' photographs and, for
# SigLIP, captions that name them.
#
# ## Exercises
#
# 1. Show that a Fisher vector with one Gaussian contains the average-pooled feature.
#
#    <details><summary>Solution</summary>
#
#    In the [Fisher vector's equations](bags_of_words.ipynb), one Gaussian makes $\pi = q_i = 1$, so
#    $u = (\bar x - \mu) / \sigma$: the mean cell, standardised. The block $w$ adds each channel's spread over the
#    image, which the average lacks.
#
#    </details>
#
# 2. Separate the effect of the scales from that of the encoding.
#
#    <details><summary>Solution</summary>
#
#    Evaluate `sl.create_method("fv-cnn", sizes=(224,))`. It sees exactly the cells that `imagenet-cnn` averages, so
#    `result.versus(control)` measures the encoding alone. No network runs, since that map is already cached.
#
#    </details>
#
# 3. How much is the training worth, and how much the architecture?
#
#    <details><summary>Solution</summary>
#
#    Evaluate `sl.create_method("imagenet-cnn", backbone="random:resnet18")`, which has random weights. Whatever it
#    scores above chance comes from convolution and pooling alone. The rest of the gap is what ImageNet taught.
#
#    </details>
