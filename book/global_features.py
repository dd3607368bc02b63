# %% [markdown]
# # Global features and scene-specific networks
#
# An ImageNet network was designed for one object in the middle of a picture. A scene has many, in no fixed arrangement,
# and it stays the same scene in a mirror. Several papers therefore redesign the layers that turn a map into one
# *global* vector. Do those layers beat a plain average of the same map? This chapter shows that with a hundred training
# images a class they seldom do, and only where they see more than that map.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display
from PIL import ImageOps

import scene_lib as sl
from scene_lib.book.figures import diagrams, networks, photos, results
from scene_lib.checked import Measured, say
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=20)
images = [photos.load_pagoda(), photos.render_image("street", 10)]

# %% [markdown]
# ## The idea
#
# Six of the methods put a new *head* on the backbone's last map, and train it by gradient. Here the backbone stays
# frozen, so four of them read the very map that the control averages. `ri-conv` also reads the mirror image's map, and
# `s2ica` a larger one. `tune=True` trains the backbone too, as the papers do.

# %% tags=["hide-input"] caption="Six heads on a frozen map." alt="Six rows of boxes, one for each method, from its new layer through its pooling to a softmax."
diagrams.draw_flowchart(
    {"gap-cnn": "a 3 × 3 convolution", "Average": "over the cells"}
    | {"Softmax": "which also scores each cell"},
    {
        "ri-conv": "each filter and\nits mirror image",
        "Maximum": "of the two; then\naverage",
    }
    | {"Softmax": "blind to left and right"},
    {
        "s2ica": "patches with their\nblocks swapped",
        "Maximum": "over patches\nand scales",
    }
    | {"Softmax": "tolerant of layout"},
    {"cfa": "four LSTMs along\nrows and columns", "Join": "their mean outputs"}
    | {"Softmax": "aware of order"},
    {"c-hlstm": "2-D LSTMs on\nthree grids", "Join": "coarse grids feed\nfine ones"}
    | {"Softmax": "aware of order\nand scale"},
    {"dl-cnn": "the mean cell", "Sparse codes": "from learned\ndictionaries"}
    | {"Softmax": "on a sparse vector"},
)

# %% [markdown]
# ### Average, and see where the evidence lies
#
# [Zhou et al., 2016](https://arxiv.org/abs/1512.04150 "cite:zhou2016") end the network with a convolution, global
# average pooling (GAP) and one linear layer. The last two commute. So with $f_k$ the map's channel $k$, class $c$'s
# logit is the mean of a score for each cell,
#
# $$
# M_c(x, y) = b_c + \sum_k w_{ck} \, f_k(x, y),
# $$
#
# its *class activation map*. A head that is not linear has no such map. Grad-CAM
# ([Selvaraju et al., 2017](https://doi.org/10.1109/ICCV.2017.74 "cite:selvaraju2017")) then puts the mean gradient
# of the logit on channel $k$ in the place of $w_{ck}$, and keeps the positive part.

# %% tags=["hide-input"]
chapter.format_recipe("gap-cnn")

# %% caption="Where two models find the class that they predict. Bright is strong. The photograph is by danielbuechele, CC BY 2.0; the street is rendered." alt="A pagoda and a rendered street, each beside three heat maps that light up parts of the scene."
if chapter.has_weights("resnet18"):
    train_scenes = scenes[::2]
    gap_model, lstm_model = (
        sl.create_method(name).fit(train_scenes) for name in ("gap-cnn", "cfa")
    )
    maps = {
        "gap-cnn, activation map": sl.class_activation_maps(gap_model, images),
        "gap-cnn, Grad-CAM": sl.grad_cam(gap_model, images),
        "cfa, Grad-CAM": sl.grad_cam(lstm_model, images),
    }
    display(networks.plot_heat_maps(images, maps))

# %% [markdown]
# No one told the models where anything is. The maps are as coarse as the cells, and a cell sees much of the image,
# so they point to a region and do not outline it.
#
# ### Ignore what does not matter
#
# [Xie et al., 2017](https://doi.org/10.1007/s11263-016-0970-x "cite:xie2017") build mirror symmetry into the
# convolution. With $\overleftarrow w$ the filter $w$ flipped from left to right,
#
# $$
# y = \max(w * x, \; \overleftarrow w * x).
# $$
#
# Mirroring $x$ now only mirrors $y$, and the average removes that.

# %% tags=["hide-input"]
chapter.format_recipe("ri-conv")

# %%
if chapter.has_weights("resnet18"):
    invariant_model = sl.create_method("ri-conv").fit(train_scenes)
    mirrored = [ImageOps.mirror(image) for image in images]
    for name, model in {"gap-cnn": gap_model, "ri-conv": invariant_model}.items():
        difference = model.predict_proba(images) - model.predict_proba(mirrored)
        # Only the invariant model's difference is reproducible across runs.
        tolerance = 0.001 if model is invariant_model else None
        max_difference = Measured(
            name, abs(difference).max(), tolerance, scenes.fingerprint
        )
        display(
            say(f"A mirror moves `{name}`'s probabilities by ", max_difference, ".")
        )

# %% [markdown]
# [Hayat et al., 2016](https://doi.org/10.1109/TIP.2016.2599292 "cite:hayat2016") teach an invariance instead of
# building it in. A bedroom is a bedroom wherever the bed stands, so in training the quarters of a map change places
# at random.

# %% tags=["hide-input"]
chapter.format_recipe("s2ica")

# %% [markdown]
# ### Use the arrangement
#
# The opposite bet is that arrangement does matter: sky above sand, a screen above a desk.
# [Sun et al., 2019](https://doi.org/10.1109/TCSVT.2018.2848543 "cite:sun2019") read the cells as four sequences,
# with an LSTM for each. [Zuo et al., 2016](https://arxiv.org/abs/1509.03877 "cite:zuo2016") sweep the grid from each
# corner, so that a cell's state depends on two neighbours, and on the states $s$ that cover it on coarser grids:
#
# $$
# h_{i,j} = \mathrm{LSTM}(x_{i,j}, \; h_{i-1,j}, \; h_{i,j-1}, \; s_{i,j}).
# $$

# %% tags=["hide-input"]
say(chapter.format_recipe("cfa"), "\n", chapter.format_recipe("c-hlstm"))

# %% [markdown]
# ### Make the vector sparse
#
# [Liu et al., 2018](reference/bibliography.md "cite:liu2018") replace the fully connected layers by a few steps of a
# [sparse solver](sparse_coding.ipynb), approximate message passing. For an input $x$ of $n$ numbers,
#
# $$
# r \leftarrow x - D^\top z + \frac{\lVert z \rVert_0}{n}\, r, \qquad
# z \leftarrow \mathrm{shrink}(z + D r).
# $$
#
# Here $z$ is the code, $r$ is the residual, and shrinking sets small entries to zero. The steps are differentiable, so
# the dictionary $D$ is learned for the classes, and not for reconstruction.

# %% tags=["hide-input"]
chapter.format_recipe("dl-cnn")

# %% [markdown]
# ### Three other global features
#
# A low layer sees detail, but cannot tell which detail matters.
# [Xie et al., 2016](https://doi.org/10.1109/CVPR.2016.36 "cite:xie2016") send a gradient down from a score that
# needs no label, the squared length of a high layer's mean. It weights each low cell by how much the layers above
# make of it.

# %% tags=["hide-input"]
chapter.format_recipe("interactive")

# %% [markdown]
# People recognise a scene from a line drawing, and
# [Rezanejad et al., 2019](https://doi.org/10.1109/CVPR.2019.00424 "cite:rezanejad2019") ask which lines carry it.
# Between any two contours runs a *medial axis*. The width along it says whether they are parallel, and how far apart.

# %% tags=["hide-input"] caption="What contour-cnn shows the network, one channel a panel. Dark is strong. The street is rendered." alt="A rendered street beside its edges, and two versions of them in which parallel and isolated lines are darker."
networks.plot_contours(images[1])

# %% tags=["hide-input"]
chapter.format_recipe("contour-cnn")

# %% [markdown]
# [Zuo et al., 2014](reference/bibliography.md "cite:zuo2014") use no pre-trained network. They learn one layer of
# filters from the labels: each class picks the filters that it needs, and a hinge keeps its patches nearer to each
# other than to other classes'. Its control is [`llc`](sparse_coding.ipynb), which has SIFT in the place of those
# filters.

# %% tags=["hide-input"]
chapter.format_recipe("dsfl")

# %% [markdown]
# ## A live comparison
#
# Half of the maps are in the cache by now. Most of this cell's time goes to training the heads.

# %%
if chapter.has_weights("resnet18"):
    methods = ["imagenet-cnn", "gap-cnn", "ri-conv", "cfa", "dl-cnn"]
    display(sl.compare(methods, scenes, splits=1))

# %% [markdown]
# ## The recorded results
#
# The heads' learning rates were chosen on three folds of the first split's training images. Scene15's other two splits
# test on some of those images, so the heads' scores there may be a little high.

# %% tags=["hide-input"] caption="Each method's lead over its control, with paired 95% intervals." alt="Dot plots with intervals for Scene15 and NYUD2. Most lie near zero, and contour-cnn lies far below."
names = ["imagenet-cnn", "gap-cnn", "ri-conv", "s2ica", "cfa", "c-hlstm", "dl-cnn"]
names += ["interactive", "contour-cnn", "llc", "dsfl"]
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
# A head differs from the control in more than its design. It is trained by stochastic gradient, on nine tenths of the
# images. The plainest head, one linear layer on the mean cell, shows what that costs by itself:

# %% tags=["hide-input"]
for control in (scene15["imagenet-cnn"], nyud2["imagenet-cnn"]):
    (head_result,) = sl.recorded_study("trainer", control.dataset)
    display(say(f"{chapter.describe_comparison(head_result, control)}."))

# %% [markdown]
# ## What this shows
#
# The published figures in the table come from other backbones and other pre-training, so they cannot be credited to the
# heads. On one frozen map, a head has many more weights to fit than the probe, from the same few images. The heads that
# fall behind on Scene15 lose about as much as the plainest head does, so their training may be the cause, and not their
# design. The methods that get ahead on Scene15 all see something that the probe does not: the mirror image, a second
# scale or, in `interactive`, the [lower layers](multi_layer.ipynb).
#
# That is not the whole verdict. The papers trained their layers together with the backbone, often on far more
# images, and a ResNet's last cells already see most of the picture, which leaves a recurrent layer little context to
# add. `contour-cnn` throws away texture and shading on purpose: it measures how much the lines alone carry.
#
# ## Exercises
#
# 1. Show that Grad-CAM, on the map that `gap-cnn` averages, is its class activation map up to a factor, the bias and
#    the clipping.
#
#    <details><summary>Solution</summary>
#
#    The logit's gradient on $f_k(x, y)$ is $w_{ck} / N$ in each of the $N$ cells, so that is its mean too. The two
#    maps in the figure differ because `sl.grad_cam` reads the backbone's map, one layer lower.
#
#    </details>
#
# 2. Does weighting the contours help?
#
#    <details><summary>Solution</summary>
#
#    Evaluate `sl.create_method("contour-cnn", weighted=False)`, which shows the network the same lines with no
#    weights, and take `weighted.versus(plain)`.
#
#    </details>
#
# 3. For which classes would `ri-conv` be the wrong choice?
#
#    <details><summary>Solution</summary>
#
#    For any two that are each other's mirror image, such as roads with traffic on the left and on the right. It gives
#    both the same scores, however it is trained.
#
#    </details>
