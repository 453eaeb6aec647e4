"""Exports, against OpenSim's own readers."""

import contextlib
from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
from small_models import add_distant_ground_sphere
from support.gait_lab import read_opensim_table, slice_steps

import locomotion
from locomotion import InputError
from locomotion.model.opensim_io import open_in_opensim, opensim, serialize_model
from locomotion.model.read import parse_model


def test_exported_tables_match_in_both_opensim_readers(walk, tmp_path):
    locomotion.export(walk, tmp_path)
    for name in ("coordinates.mot", "states.sto", "controls.sto", "ground_forces.mot"):
        expected = pd.read_csv((tmp_path / name).with_suffix(".csv"), index_col="time")
        table, storage = read_opensim_table(tmp_path / name), opensim().Storage(str(tmp_path / name))
        assert list(table) == list(expected)
        np.testing.assert_allclose(table.index, walk.time_s)
        np.testing.assert_allclose(table, expected, atol=1e-12)
        assert (storage.getSize(), storage.getSmallestNumberOfStates()) == expected.shape
        assert storage.isInDegrees() == (name == "coordinates.mot")
        last = storage.getLastStateVector().getData()
        np.testing.assert_allclose([last.get(index) for index in range(last.getSize())], expected.iloc[-1], atol=1e-12)
    knee_deg = read_opensim_table(tmp_path / "coordinates.mot")["knee_angle_l"]
    np.testing.assert_allclose(knee_deg, np.degrees(walk.states["knee_angle_l.pos"]))
    model = open_in_opensim(walk.model.source)
    model.initSystem()
    states = opensim().StatesTrajectory.createFromStatesStorage(model, str(tmp_path / "states.sto"))
    assert model.getCoordinateSet().get("pelvis_tx").getValue(states.get(300)) == walk.states["pelvis_tx.pos"][300]


def test_export_round_trips_with_adjacent_model(walk, tmp_path):
    locomotion.export(walk, tmp_path)
    for name, suffixes in (("states.sto", (".pos", ".vel", ".raw_fiber_length")), ("coordinates.mot", ".pos")):
        gait = locomotion.load_gait(tmp_path / name, forces=tmp_path / "ground_forces.mot")
        assert (gait.model.name, gait.model.source) == ("3d-prosthetic", walk.model.source)
        for field in (field for field in walk.states if field.endswith(suffixes)):
            np.testing.assert_allclose(gait.states[field], walk.states[field], atol=1e-12)
        for side, load in walk.loads.items():
            np.testing.assert_allclose(astuple(gait.loads[side]), astuple(load), atol=1e-6)
    simulated = locomotion.load_gait(tmp_path / "controls.csv")
    np.testing.assert_array_equal(simulated.episode.excitations[:20], walk.episode.excitations[:20])


def test_edited_adjacent_model_is_the_default(walk, tmp_path):
    model = parse_model("renamed", walk.model.source.replace(b"soleus_l", b"plantaris_l"))
    locomotion.export(replace(walk, model=model, episode=None), tmp_path)
    assert locomotion.load_gait(tmp_path / "coordinates.mot").model.source == model.source


@pytest.mark.parametrize("layout", ["groups", "components", "unsupported contact"])
def test_inverse_dynamics_tool_counts_ground_once(walk, tmp_path, layout):
    """OpenSim cannot exclude a force by name from a ForceSet with groups, or at all outside the ForceSet."""
    model, forces = open_in_opensim(walk.model.source), {}
    if layout == "groups":
        model.updForceSet().addGroup("contacts")
    elif layout == "components":
        for contact in walk.model.contacts:
            force = model.getForceSet().get(contact.name).clone()
            model.updForceSet().remove(model.getForceSet().getIndex(contact.name))
            model.finalizeFromProperties()
            model.addComponent(force)
    edited_source = serialize_model(model)
    if layout == "unsupported contact":  # the description omits such a force
        edited_source = add_distant_ground_sphere(edited_source)
    gait = replace(part := slice_steps(walk, 100, 30), episode=None, measured_loads=part.loads)
    for name, source in (("expected", gait.model.source), ("actual", edited_source)):
        locomotion.export(replace(gait, model=parse_model(name, source)), tmp_path / name)
        with contextlib.chdir(tmp_path / name):
            opensim().InverseDynamicsTool("inverse_dynamics_setup.xml").run()
        forces[name] = read_opensim_table(tmp_path / name / "inverse_dynamics.sto")
    assert forces["actual"]["pelvis_ty_force"].abs().median() < 20
    np.testing.assert_allclose(forces["actual"], forces["expected"], atol=0.1)


def test_contact_that_only_opensim_supports_has_ground_forces(walk):
    source = add_distant_ground_sphere(walk.model.source)
    expected = slice_steps(walk, 20, 12)
    actual = replace(expected, model=parse_model("boulder", source))
    assert len(actual.model.contacts) == 1
    for side, load in expected.loads.items():
        assert load.force_n[:, 1].max() > 100
        np.testing.assert_allclose(astuple(actual.loads[side]), astuple(load), atol=0.01)


def test_overwrite_removes_only_earlier_export(walk, tmp_path):
    motion = replace(walk, episode=None)
    expected = {path.name for path in locomotion.export(motion, tmp_path / "clean")}
    locomotion.export(walk, tmp_path / "reused")
    user_files = {"notes.txt": "subject 3", "ground_forces.csv": "time,plate\n0,1\n"}
    for name, text in user_files.items():
        (tmp_path / "reused" / name).write_text(text)
    locomotion.export(motion, tmp_path / "reused", overwrite=True)
    assert {path.name for path in (tmp_path / "reused").iterdir()} == expected | set(user_files)


def test_parameter_overrides_are_measured_and_exported(walk, tmp_path):
    np.savetxt(tmp_path / "log.csv", walk.episode.excitations[:20], delimiter=",")
    overrides = {"settings.ankle_stiffness": 600, "settings.prosthesis_mass": 4.0}
    locomotion.save_gait(locomotion.load_gait(tmp_path / "log.csv", task=overrides), tmp_path / "heavy.npz")
    gait = locomotion.load_gait(tmp_path / "heavy.npz")
    locomotion.export(gait, tmp_path)
    assert locomotion.load_model(tmp_path / "model.osim").springs[0].stiffness == 600
    assert gait.model.mass_kg > walk.model.mass_kg + 1
    np.testing.assert_allclose(locomotion.report(gait).applied_moments["pelvis_ty"], 0, atol=1e-6)
    assert "exactly" in str(locomotion.resimulate(gait))


def test_csv_labels_are_not_formulas(walk, tmp_path):
    model = parse_model("odd", walk.model.source.replace(b"soleus_l", b"=soleus_l"))
    states = {name.replace("soleus_l", "=soleus_l"): values for name, values in walk.states.items()}
    locomotion.export(replace(walk, model=model, states=states), tmp_path)
    assert "'=soleus_l" in pd.read_csv(tmp_path / "controls.csv")


def test_export_writes_nothing_if_a_file_exists(walk, tmp_path):
    (tmp_path / "states.csv").write_text("user data")
    with pytest.raises(InputError, match=r"states\.csv already exists"):
        locomotion.export(walk, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
