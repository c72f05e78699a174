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
    code-overflow: wrap
    include-after-body: site.html
    grid:
      sidebar-width: 250px
      body-width: 900px
      margin-width: 190px
      gutter-width: 1.2rem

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
        href: methods.ipynb
        contents:
          - section: Data
            contents: source/data/*.ipynb
          - section: Likelihood
            contents: source/likelihood/*.ipynb
          - section: Penalized models
            contents: source/penalized/*.ipynb
          - section: Splines
            contents: source/splines/*.ipynb
          - section: Boosting
            contents: source/boosting/*.ipynb
          - section: Trees
            contents: source/trees/*.ipynb
          - section: Screening
            contents: source/screening/*.ipynb
          - section: Blending
            contents: source/blending/*.ipynb
          - section: Competing risks
            contents: source/competing/*.ipynb
          - section: Evaluation - metrics
            contents: source/metrics/*.ipynb
          - section: Evaluation - resampling
            contents: source/model_selection/*.ipynb
          - section: Evaluation - inspection
            contents: source/inspection/*.ipynb
          - section: Evaluation - plots
            contents: source/plots/*.ipynb
          - section: Evaluation - validation
            contents: source/validation/*.ipynb
          - section: The fitted model
            contents: source/model/*.ipynb
          - section: Support
            contents: source/support/*.ipynb
          - source/99_public.ipynb
      - section: Papers
        contents: papers/*.ipynb
      - section: Benchmarks
        contents: benchmarks/*.ipynb
      - section: Reference
        href: reference/index.qmd
        contents: reference/*.qmd
      - contributing.ipynb

metadata-files: [nbdev.yml]
