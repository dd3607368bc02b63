# %% [markdown]
# # Attention
#
# Average pooling gives a blank wall the same say as the bed in front of it. Attention lets a network weigh its cells
# and channels by what the picture shows. The maps that it draws are persuasive, but does it classify better? This
# chapter trains the same network with each part and without it, and finds that on a frozen backbone the weights do
# nothing, or harm. The one part that helps brings in a second network.
#
# The SigLIP cell downloads 0.8 GB and needs more memory than Binder's 2 GB. Colab has enough.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import diagrams, networks, photos, regions, results
from scene_lib.checked import say
from scene_lib.evaluation.studies import read_recorded_ablations
from scene_lib.features.segmentation import SemanticMaps
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=20)

# %% [markdown]
# ## Four ways to weigh
#
# Let $x_i$ be the cells of a map, and $\sigma$ the sigmoid. Nothing tells the weights what to be: the classification
# loss alone trains them.
#
# | Part | Weighs | By |
# | --- | --- | --- |
# | Channel attention | Each channel | $\sigma(f(\mathrm{mean}_i x_i) + f(\max_i x_i))$, for a small perceptron $f$ |
# | Spatial attention | Each cell | $\sigma$ of a convolution of each cell's mean and largest channel |
# | Attentive pooling | Each cell | $\mathrm{softmax}_i(w \cdot x_i)$, so cells compete |
# | Context gating | Each entry of the pooled vector $v$ | $\sigma(Wv + b)$ |
#
# The first two are those of [Woo et al., 2018](https://arxiv.org/abs/1807.06521 "cite:woo2018"), and the last is from
# [Miech et al., 2017](https://arxiv.org/abs/1706.06905 "cite:miech2017"). All four let one cell change what another
# counts for, which a mean cannot. `small-network` has a place for each.

# %% tags=["hide-input"] caption="Where the parts go in the small network." alt="Five boxes in a row, from the frozen map through two layers, attention and pooling to a gate."
diagrams.draw_flowchart(
    {"Frozen map": "7 × 7 cells", "Two layers": "on every cell"}
    | {"Attention": "on channels,\nthen on cells", "Pooling": "mean or\nattentive"}
    | {"Gate": "then a softmax\nclassifier"}
)

# %% caption="What two trained parts weigh, under the class that the network predicts. Photographs by danielbuechele, CC BY 2.0, and from the Middlebury stereo set." alt="A pagoda and a workshop, each beside two heat maps of attention."
images = [photos.load_pagoda(), photos.load_workshop()]
if chapter.has_weights("resnet18"):
    model = sl.create_method("small-network", attention=("spatial", "pooling"))
    maps = sl.attention_maps(model.fit(scenes), images)
    display(networks.plot_heat_maps(images, maps))

# %% [markdown]
# ## The methods
#
# ### Look several times
#
# In [Joseph et al., 2019](https://arxiv.org/abs/1901.05376 "cite:joseph2019") a convolutional LSTM looks at the image
# several times. Each time it picks one of the backbone's layers, and then weighs that layer's cells by a softmax.
# Picking has no gradient, so training draws a layer at random and borrows the gradient of the softmax that it was drawn
# from.

# %% tags=["hide-input"]
chapter.format_recipe("layer-spatial-attention")

# %% caption="The cells that are weighed at each step." alt="Two photographs, each beside three heat maps, one for each step."
if chapter.has_weights("resnet18"):
    model = sl.create_method("layer-spatial-attention").fit(scenes)
    display(networks.plot_heat_maps(images, sl.attention_maps(model, images)))

# %% [markdown]
# ### Borrow a classifier's own map
#
# [Xia et al., 2019](reference/bibliography.md "cite:xia2019") learn no attention. They take regions where a
# classifier's [Grad-CAM](global_features.ipynb) is high both at the centre and around it, since a lone high cell is
# likely to be noise.

# %% tags=["hide-input"]
chapter.format_recipe("ws-am")

# %% [markdown]
# Such a map can also be a second input, which the network turns into a multiplier for each cell and channel.

# %% tags=["hide-input"]
chapter.format_recipe("attention-map-input")

# %% [markdown]
# ### Let a segmentation say what matters
#
# [López-Cifuentes et al., 2020](https://arxiv.org/abs/1909.02410 "cite:lopez2020") run a segmentation model, which
# scores every place for every kind of object. A branch turns that *semantic map* into a gate on the backbone's cells.
# No segmentation model could be had, so **[SigLIP](pretrained.ipynb) stands in**: each cell is compared with the names
# of common things and surfaces. It was never trained to do that, and the map is rough.

# %% caption="The stand-in's semantic map." alt="A pagoda beside a grid of 49 coloured cells, each with the name of a thing."
if chapter.has_weights("siglip"):
    display(regions.plot_semantic_map(photos.load_pagoda(), SemanticMaps()))

# %% tags=["hide-input"]
chapter.format_recipe("cham")

# %% [markdown]
# ## A live comparison

# %%
if chapter.has_weights("resnet18"):
    attention_types = [(), "channel", "pooling"]
    models = [
        sl.create_method("small-network", attention=attention)
        for attention in attention_types
    ]
    display(sl.compare(["imagenet-cnn", *models], scenes))

# %% [markdown]
# ## The recorded results
#
# ### With each part, and without it
#
# Both networks of a pair have the same seeds, splits and training. The first four rows are `small-network`'s. *Choice
# of layer* and *choice of place* are the two steps of `layer-spatial-attention`.

# %% tags=["hide-input"] caption="What each part adds, with paired 95% intervals." alt="Dot plots with intervals for nine attention parts, on Scene15 and on NYUD2."
datasets = "scene15", "nyud2"
ablations = [read_recorded_ablations("attention", dataset) for dataset in datasets]
results.plot_paired_gains(*ablations)

# %% tags=["hide-input"]
chapter.summarise_ablations(*ablations)

# %% [markdown]
# ### Against the controls
#
# `ws-am` and `cham` use SigLIP, so their control is [`joined-probe`](multi_view.ipynb), which sees it too.

# %% tags=["hide-input"]
names = ["imagenet-cnn", "layer-spatial-attention", "attention-map-input"]
names += ["ws-am", "cham"]
scene15, nyud2 = (sl.recorded_results(names, dataset) for dataset in datasets)
say(f"- {chapter.summarise_gains(scene15)}.\n- {chapter.summarise_gains(nyud2)}.")

# %% tags=["hide-input"]
scene15

# %% tags=["hide-input"]
nyud2

# %% [markdown]
# ## What this shows
#
# Gates that are computed from the backbone's own map, on channels, cells or the pooled vector, change nothing that can
# be measured. Attentive pooling and the choice of place, in which cells compete through a softmax, lose several points
# on Scene15. Their maps above show a likely cause: they put nearly all the weight on a few cells, and a scene's
# evidence is spread over the picture.
#
# The one large gain is `cham`'s semantic gate, and it is SigLIP's: a linear probe on the same two networks does better
# still. The papers train their backbones with the attention in place, on far more images, which these runs do not test.
#
# ## Exercises
#
# 1. The class is whether two cells agree. Why can no network that averages a function of single cells learn that?
#
#    <details><summary>Solution</summary>
#
#    Its score is $f(a) + f(b)$. The two agreeing cases then sum to the same total as the two disagreeing ones, so they
#    cannot both be higher. A gate multiplies one cell by a function of the other, and can.
#
#    </details>
#
# 2. Is an attention map an explanation?
#
#    <details><summary>Solution</summary>
#
#    Not by itself. A top-layer cell sees most of the picture, and a heavy weight on a cell that favours no class
#    changes nothing. Draw `sl.grad_cam` for the same model, and compare.
#
#    </details>
