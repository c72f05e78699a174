project:
  type: website

# The stock theme and MathML need no font or script from the network.
format:
  html:
    theme: default
    css: styles.css
    toc: true
    html-math-method: mathml
    code-copy: hover
    grid:
      sidebar-width: 270px
      body-width: 900px
      margin-width: 230px

filters: [links.lua]
wrap: preserve

website:
  page-navigation: true
  search:
    location: sidebar
    type: overlay
  sidebar:
    style: docked
    collapse-level: 1
    # A new notebook in any of these folders appears by itself, in the order of the file names.
    contents:
      - text: Start here
        href: index.ipynb
      - section: Guides
        contents: guides/*.ipynb
      - section: Methods
        contents:
          - section: Support
            contents: source/0_support/*.ipynb
          - section: Input
            contents: source/1_input/*.ipynb
          - section: Survival
            contents: source/2_survival/*.ipynb
          - section: Fitted model
            contents: source/3_model/*.ipynb
          - section: Learners
            contents: source/4_learners/*.ipynb
          - section: Fitting
            contents: source/5_fitting/*.ipynb
          - section: Estimators
            contents: source/6_estimators/*.ipynb
          - section: Evaluation
            contents: source/7_evaluation/*.ipynb
      - section: Papers
        contents: papers/*.ipynb
      - section: Benchmarks
        contents: benchmarks/*.ipynb
      - reference.qmd
      - contributing.ipynb

metadata-files: [nbdev.yml]
