<?xml version="1.0" encoding="UTF-8" ?>
<OpenSimDocument Version="40000">
  <ExternalLoads name="ground_forces">
    <objects>
      {% for side, foot in feet.items() %}
      <ExternalForce name="ground_{{ side }}">
        <applied_to_body>{{ foot }}</applied_to_body>
        <force_expressed_in_body>ground</force_expressed_in_body>
        <point_expressed_in_body>ground</point_expressed_in_body>
        <force_identifier>{{ side }}_ground_force_v</force_identifier>
        <point_identifier>{{ side }}_ground_force_p</point_identifier>
        <torque_identifier>{{ side }}_ground_torque_</torque_identifier>
      </ExternalForce>
      {% endfor %}
    </objects>
    <datafile>ground_forces.mot</datafile>
  </ExternalLoads>
</OpenSimDocument>
