"""Three robots in one batch as pi0 takes it, and a prediction turned back. Pass the folder of the LeRobot datasets."""

import sys

import uniframe_data as ud
import uniframe_interface as ui

STATE, ARMS = "observation.state", ["left_arm", "left_hand", "right_arm", "right_hand"]
POLICY = {"image": ui.BoxSpace(0, 255, (224, 224, 3), "uint8"), STATE: ui.BoxSpace(shape=32)}
POLICY |= {"action": ui.BoxSpace(shape=(50, 32))}


def prepare(dataset, camera, joints):
    """Returns a robot's view, and the chain to deploy with. Its `joints` are made relative to the state."""
    chunks = ud.SliceStackBatch(dataset.select(STATE, "action", "task", *camera), {"action": range(50)})
    steps = [ui.Rename({camera[0]: "image"}), ui.Resize(224, pad=True)] if camera else []
    steps += [ui.RelativeActions("action", STATE, joints)] if joints else []
    normalize = ui.Normalize(chunks.map(ui.Chain(steps)).stats(["action", STATE]), "quantile")
    chain = ui.Chain([*steps, normalize, ui.FillMissing(POLICY, windows=True)])
    return chunks.map(chain), chain


names = ("gr00t_gr1_pick_place_v20", "reachy2_apple_v30_no_video", "dobot_cr5_grasp_v21")
gr1, reachy, dobot = (ud.open_dataset(f"{sys.argv[1]}/{name}") for name in names)
gr1_arms = gr1.map(ui.Slice(ARMS), ["action", STATE])  # The names are from its modality.json.
views, chains = zip(
    prepare(gr1_arms, ["observation.images.ego_view"], ARMS),
    prepare(reachy, [], range(19)),
    prepare(dobot, ["observation.images.top"], None),  # Its actions are velocities, and so relative already.
    strict=True,
)
batch = next(iter(ud.Loader(ud.CombinedBatch(views, pad=True), 32, sampler=ud.MixtureSampler(temperature=2))))
print({key: batch[key].shape for key in POLICY}, "robots:", set(batch["source"].tolist()), batch["task"][0])

row = batch["source"].tolist().index(0)
prediction = {"action": batch["action"][row], STATE: batch[STATE][row]}  # As from a perfect policy.
command = chains[0].inverse()(prediction)["action"]
print(command.shape, "error:", abs(command[0] - gr1_arms[batch["source_row"][row]]["action"]).max())
