# %% [markdown]
# # Retrieval, detection, segmentation and pose
#
# The features that classify a scene can also find similar pictures, put boxes on objects and label pixels. This chapter
# builds the four tasks of section 2.3 in [Guo, 2017](https://hdl.handle.net/1887/52990 "cite:guo2017thesis"), each
# small enough to train here, and holds each against a baseline that never looks at the image: a random order, or the
# usual boxes, mask or pose of the training set.
#
# Retrieval runs on real photographs. **The other three run on rendered pictures.** They show how the methods work, say
# nothing about real scenes, and cannot be compared with the review's tables. The intervals resample the test images,
# for one training run. No setting was chosen on the photographs, and most were chosen on other rendered pictures. Two of
# the detectors', the input size and the SVMs' penalty, were set after their test scores had been seen.
#
# Without bfloat16 in the processor, the chapter needs about 2 GB of memory, which is too much for Binder.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.applications import detection, pose, retrieval, segmentation
from scene_lib.applications.annotations import Annotated
from scene_lib.applications.boxes import compute_recall, mean_average_precision
from scene_lib.applications.masks import DenseCRF, mean_iou
from scene_lib.applications.scores import format_score_table, measure_latency
from scene_lib.book.figures import diagrams, photos, regions, tasks
from scene_lib.checked import Measured, say
from scene_lib.data.figures import render_figures
from scene_lib.regions.detections import Detections
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=20)

# %% [markdown]
# ## Retrieval
#
# Retrieval ranks a collection by its likeness to a query. Each test image is a query among the others, and those of its
# class are relevant. With the $k$-th of $R$ relevant images at rank $r_k$, its average precision is
# $\frac1R \sum_k k / r_k$. The metric, mAP, is the mean over queries.
#
# | Method | Compares |
# | --- | --- |
# | [Neural codes](reference/bibliography.md "cite:babenko2014") | One layer's mean activation, perhaps compressed by PCA |
# | [Orderless pooling](reference/bibliography.md "cite:gong2014") | The whole image's code, with VLAD of its patches at two scales |
# | [Sub-patches](reference/bibliography.md "cite:razavian2014") | Each patch of the query with its nearest patch in the other image |
# | [Learned similarity](reference/bibliography.md "cite:wan2014") | Codes after a linear map that is trained on triplets. It alone uses labels |
#
# Patches are pooled from one map, where the papers run the network on each.

# %%
retrievers = {
    "Random order": retrieval.RandomOrder(),
    **{
        f"Stage {stage}": retrieval.neural_codes(layer=f"stage:{stage}")
        for stage in (1, 2, 3, 4)
    },
    "ImageNet's logits": retrieval.neural_codes(layer="logits"),
    **{
        f"Stage 4, PCA to {dimension}": retrieval.neural_codes(dimensions=dimension)
        for dimension in (64, 16, 4)
    },
    "Orderless pooling": retrieval.orderless_codes(),
    "Sub-patches": retrieval.sub_patches(),
    "Learned similarity": retrieval.learned_similarity(),
}
if chapter.has_weights("resnet18"):
    scores = {
        name: retrieval.evaluate_retrieval(retriever, scenes)
        for name, retriever in retrievers.items()
    }
    baselines = dict.fromkeys(list(scores)[5:], "Stage 4")
    display(
        format_score_table(
            scores, "mAP", scenes.fingerprint, 0.02, against=baselines
        )
    )

# %% tags=["benchmark-photos"] caption="Three queries, and the first five answers by the last stage's code." alt="Three rows of six small photographs, each marked right or wrong."
if chapter.has_weights("resnet18"):
    retriever = retrievers["Stage 4"].fit(scenes)
    display(
        tasks.plot_retrieval_results(
            retriever, scenes, [0, len(scenes) // 2, len(scenes) - 1]
        )
    )

# %% [markdown]
# On Scene15 the codes get better with every stage, and worse again at the logits. The review too finds the very top
# layer not the best. PCA to a few dozen dimensions loses nothing. Patches make little difference, either way: they were
# meant for finding the same object in another view, and a class of scenes is a looser thing. The largest gain comes
# from labels.
#
# ## Detection
#
# A detector names each object and puts a box around it. All three here classify the same [proposals](semantic.ipynb),
# at most 64 an image from [selective search](reference/bibliography.md "cite:uijlings2013"), move each box by a learned
# offset, and suppress a box that overlaps a better one. [R-CNN](reference/bibliography.md "cite:girshick2014") runs the
# network on every proposal. [SPP-net](reference/bibliography.md "cite:he2015spp") runs it once and pools the proposals
# from its map. [Fast R-CNN](reference/bibliography.md "cite:girshick2015") also trains classes and boxes together,
# through that pooling.

# %% tags=["hide-input"] caption="R-CNN, SPP-net and Fast R-CNN." alt="Three rows of four boxes, one row for each detector."
diagrams.draw_flowchart(
    {"R-CNN": "warp each\nproposal", "Network": "once a proposal"}
    | {"Pyramid": "of its own map", "SVMs, ridge": "class, offset"},
    {"SPP-net": "whole image", "Network": "once an image"}
    | {"Pyramid": "of each proposal", "SVMs, ridge": "class, offset"},
    {"Fast R-CNN": "whole image", "Network": "and a trained layer"}
    | {"4 × 4 bins": "of each proposal", "Dense layers": "one loss for both"},
)

# %% [markdown]
# A detection is right if its box and that of an object of its class have an intersection over union (IoU) of at least a
# half, and no better one has taken that object. The metric is COCO's average precision at that overlap, over ten
# classes. Unlike in the papers, the backbone stays frozen, bins hold means, one regressor serves all classes, R-CNN
# warps to 64 pixels, and the SVMs see eight random background regions an image in place of mined ones.

# %%
rooms = sl.load_dataset("rooms", budget, per_class=20)
train, test = Annotated.rendered(rooms).split()
predictions = {
    "Usual places": detection.UsualPlaces().fit(train.scenes, train.objects)
}
predictions, latencies = (
    {name: baseline.predict(test.scenes) for name, baseline in predictions.items()},
    {},
)
detectors = {"R-CNN": detection.RCNN(), "SPP-net": detection.SPPNet()}
detectors["Fast R-CNN"] = detection.FastRCNN()

if chapter.has_weights("resnet18"):
    proposals, proposal_latency = measure_latency(
        detection.RCNN().proposals.transform, test.scenes
    )
    for name, detector in detectors.items():
        detector.fit(train.scenes, train.objects)
        predictions[name], latencies[name] = measure_latency(
            detector.predict, test.scenes, proposals.boxes
        )
    without_regression = detectors["Fast R-CNN"].set_params(regression=False)
    predictions["Fast R-CNN, boxes unmoved"] = without_regression.predict(
        test.scenes
    )
    scores = {
        name: mean_average_precision(predicted_boxes, test.objects)
        for name, predicted_boxes in predictions.items()
    }
    latency_column = {"Milliseconds an image": latencies}
    baselines = {"Fast R-CNN, boxes unmoved": "Fast R-CNN"}
    display(
        format_score_table(
            scores,
            "Rendered mAP",
            rooms.fingerprint,
            0.06,
            latency_column,
            baselines,
        )
    )
    proposal_recall = compute_recall(proposals.boxes, test.objects)
    measured_recall = Measured(
        "recall", proposal_recall, 0.02, rooms.fingerprint, ".0%"
    )
    display(
        say(
            "The proposals take ",
            proposal_latency,
            " ms more, and cover ",
            measured_recall,
            " of the objects.",
        )
    )

# %% caption="The true boxes of two rendered test images, and as many of two detectors' best." alt="Two rooms, each three times, with labelled boxes on the furniture."
example_indices = [2, len(test.scenes) // 2 + 1]
if chapter.has_weights("resnet18"):
    boxes_by_method = {"Truth": test.objects} | {
        name: predictions[name] for name in ("R-CNN", "Fast R-CNN")
    }
    display(tasks.plot_detections(test.scenes, boxes_by_method, example_indices))

# %% [markdown]
# Sharing the map saves time, and would save far more with the papers' 2,000 proposals at full size. Fast R-CNN also
# scores best, though it alone has a hidden layer that is trained on these objects. The proposals limit all three, since
# an object that none covers is seldom found.
#
# [DETR](reference/bibliography.md "cite:carion2020") has neither proposals nor suppression: a transformer gives a set
# of boxes directly. Here it is on a real photograph, with the weights that its authors trained on COCO.

# %% caption="Selective search's largest proposals, and DETR's detections." alt="A motorcycle in a workshop, once under many unlabelled boxes and once under a few labelled ones."
if chapter.has_weights("detr"):
    photo = photos.load_workshop()
    sources = {"Selective search": detection.RCNN().proposals.set_params(count=16)}
    display(
        regions.plot_regions(photo, sources | {"DETR": Detections().fit([photo])})
    )

# %% [markdown]
# ## Segmentation
#
# Segmentation gives every pixel a class. A [fully convolutional network](reference/bibliography.md "cite:long2015")
# (FCN) classifies each cell of a map and enlarges the scores. Its last map is coarse, so *skips* add the scores of two
# finer ones. [Hypercolumns](reference/bibliography.md "cite:hariharan2015") stack those maps' features instead, here
# under a perceptron. A [dense random field](reference/bibliography.md "cite:krahenbuhl2011") then lets cells of like
# place and colour vote on each other's labels. With logits $s$, and $k_{ij}$ the likeness of two cells, each cell's
# probabilities $Q_i$ are updated by
#
# $$
# Q_i(c) \propto \exp \Big( s_i(c) + \sum_{j \ne i} k_{ij} \, Q_j(c) \Big).
# $$
#
# Masks are costly to draw, so the last two rows [learn from boxes](reference/bibliography.md "cite:papandreou2015")
# alone: filled with their class, and then relabelled once by the network and the field. The metric is each class's
# intersection over union, averaged over the ten classes and the background.
#
# The backbone is frozen, training is on 28 × 28 cells, and the field works on 42 × 42, where the papers train every
# layer and reach single pixels. The hypercolumns have one classifier, not one for each place in a detected box.

# %%
mask_size = test.masks.shape[1:]
baseline_model = segmentation.UsualMask().fit(train.scenes, train.masks)
masks = {"Usual mask": baseline_model.predict(test.scenes, mask_size)}
segmenters = {
    "FCN, last map": (segmentation.FCN(["map"]), train.masks),
    "FCN with skips": (segmentation.FCN(), train.masks),
    "Hypercolumns": (segmentation.FCN(hidden=64), train.masks),
    "With the field": (segmentation.FCN(hidden=64, crf=DenseCRF()), train.masks),
    "Filled boxes": (segmentation.FromBoxes(rounds=0), train.objects),
    "Boxes, relabelled": (segmentation.FromBoxes(), train.objects),
}
if chapter.has_weights("resnet18"):
    for name, (model, targets) in segmenters.items():
        masks[name] = model.fit(train.scenes, targets).predict(
            test.scenes, mask_size
        )
    scores = {
        name: mean_iou(predicted_masks, test.masks)
        for name, predicted_masks in masks.items()
    }
    baselines = dict(zip(list(scores)[1:], scores, strict=False))
    baselines["Filled boxes"] = "Usual mask"
    display(
        format_score_table(
            scores, "Rendered mean IoU", rooms.fingerprint, 0.04, {}, baselines
        )
    )

# %% caption="Masks of the same two rendered images." alt="Two rooms beside their true masks and four predictions. The last map's are blobs, and the others follow the furniture."
if chapter.has_weights("resnet18"):
    names = ["FCN, last map", "FCN with skips", "With the field", "Filled boxes"]
    masks_by_method = {"Truth": test.masks} | {name: masks[name] for name in names}
    display(tasks.plot_segmentations(test.scenes, masks_by_method, example_indices))

# %% [markdown]
# Skips make the large difference. The field adds little on so coarse a grid. Boxes come close to masks, but furniture
# is nearly box-shaped, which flatters them, and leaves relabelling little to do.
#
# ## Pose
#
# Pose estimation finds a body's joints. The pictures are stick figures with 14 joints, among loose limbs that look like
# their own. Two networks with the same first layers learn from scratch. The
# [holistic](reference/bibliography.md "cite:toshev2014") one regresses all the coordinates; it is DeepPose without its
# refining stages, under a smooth L1 loss. The other gives a heat map $h_j$ for each joint, and a
# [spatial model](reference/bibliography.md "cite:jain2014") ties each joint to its parent $\pi(j)$:
#
# $$
# p(x) \propto \prod_j h_j(x_j) \; p_j(x_j - x_{\pi(j)}).
# $$
#
# The $p_j$ are histograms of the training poses, and sum-product on the tree gives exact marginals. PCP, the percentage
# of correct parts, counts the limbs with both ends within half their length of the truth. PDJ, the percentage of
# detected joints, counts those within a share of the torso's diagonal, a fifth in the table.

# %%
figure_count = 1200 if budget == "quick" else 12_000
train_figures, test_figures = (
    render_figures(range(figure_count)),
    render_figures(range(10**5, 10**5 + 500)),
)
part_model = pose.PartPose().fit(*train_figures)
poses = {
    "Mean pose": pose.MeanPose().fit(*train_figures).predict(test_figures.pixels),
    "Holistic": pose.HolisticPose()
    .fit(*train_figures)
    .predict(test_figures.pixels),
    "Heat maps": part_model.set_params(spatial=False).predict(test_figures.pixels),
    "With the skeleton": part_model.set_params(spatial=True).predict(
        test_figures.pixels
    ),
}
pcp_scores = {
    name: pose.pcp(predicted_joints, test_figures.joints)
    for name, predicted_joints in poses.items()
}
pdj_scores = {
    name: pose.pdj(predicted_joints, test_figures.joints)
    for name, predicted_joints in poses.items()
}
format_score_table(
    pcp_scores,
    "Rendered PCP",
    f"{figure_count} figures",
    0.06,
    {"PDJ, %": pdj_scores},
    {"With the skeleton": "Heat maps"},
)

# %% caption="Predicted skeletons on the first rendered test figures." alt="Two rows of six stick figures under black skeletons. The second row's fit more closely."
tasks.plot_skeletons(
    test_figures.pixels,
    {name: poses[name] for name in ("Holistic", "With the skeleton")},
)

# %% caption="The joint whose map the spatial model changes most." alt="A stick figure, and two heat maps whose peaks lie in different places."
tasks.plot_spatial_correction(part_model, test_figures.pixels)

# %% tags=["hide-input"] caption="PDJ at every distance." alt="Four rising curves. Those of the heat maps rise first, and that of the mean pose stays low."
tasks.plot_pdj_curves(poses, test_figures.joints)

# %% [markdown]
# Regression finds the figure and misses the detail, which is the review's complaint about holistic methods. Heat maps
# are precise, but can land on a loose limb, and those are the errors that the skeleton removes.
#
# ## Exercises
#
# 1. With a linear classifier, how do hypercolumns differ from a network with skips?
#
#    <details><summary>Solution</summary>
#
#    They do not. Enlarging a map and a 1 × 1 convolution are both linear, and can swap places. So one classifier on the
#    stacked maps is the sum of a classifier on each. Only the hidden layer sets the two apart here.
#
#    </details>
#
# 2. Suppose that a third of the objects have no proposal that overlaps them by a half. What mAP can a detector reach?
#
#    <details><summary>Solution</summary>
#
#    Without regression, about two thirds: recall stops there, and the precision beyond counts as zero. Regression can
#    pass that limit, by moving a near miss onto its object.
#
#    </details>
#
# 3. A wrist could be in either of two places. What does each pose network answer?
#
#    <details><summary>Solution</summary>
#
#    Regression gives one point, and its loss may be least between the two, where no wrist is. A heat map keeps both
#    peaks, so the elbow's position can still decide between them.
#
#    </details>
